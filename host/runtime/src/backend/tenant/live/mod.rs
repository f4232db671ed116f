//! Hooks, inference and channels at a tenant's endpoint (MCPL §10, §11, §14).
//!
//! Each child's guard still decides what its plugin may see and say. This module finds the children
//! that a message concerns, merges their answers, and keeps each from naming or learning of what
//! is another's.

mod channels;
mod fan_out;
mod hooks;
mod ids;
mod order;
mod registered;

use std::sync::Arc;

use serde::Deserialize;
use vivarium_protocol::{Method, RpcError, jsonrpc::Params};

use self::{channels::ChannelRouter, fan_out::FanOut};
pub(super) use self::{
    ids::{own_answer, relabel},
    registered::{OwnChannels, RegisteredChannels},
};
use super::{WaitingRoom, children::Children};
use crate::{
    members::Members,
    session::{
        Agent, Outlet,
        request::{Answer, Request},
    },
};

pub(super) struct Live {
    agent: Arc<Agent>,
    children: Arc<Children>,
    registered: Arc<RegisteredChannels>,
    fan_out: FanOut,
    router: ChannelRouter,
}

impl Live {
    pub fn new(
        agent: &Arc<Agent>,
        children: &Arc<Children>,
        waiting: &WaitingRoom,
        registered: Arc<RegisteredChannels>,
    ) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            children: children.clone(),
            registered,
            fan_out: FanOut::new(agent, children, waiting),
            router: ChannelRouter::new(agent, children, waiting),
        })
    }

    /// Withdraws the channels of deployments that go or lose their grant, until the session closes.
    pub fn start(self: &Arc<Self>) {
        let this = self.clone();
        let keeping = async move { this.registered.keep_current(&this.children).await };
        self.agent.spawn_until_closed(keeping);
    }

    pub fn takes(method: Method) -> bool {
        matches!(
            method,
            Method::BeforeInference
                | Method::Lifecycle
                | Method::ListChannels
                | Method::OpenChannel
                | Method::CloseChannel
                | Method::Publish
                | Method::OutgoingChunk
                | Method::OutgoingComplete
                | Method::Acknowledge
                | Method::Typing
        )
    }

    pub fn take(self: &Arc<Self>, request: Request, params: Members) -> Result<Answer, RpcError> {
        let this = self.clone();
        Answer::soon(async move {
            let fan_out = &this.fan_out;
            match request.method {
                Method::BeforeInference => hooks::before_inference(fan_out, &request, params).await,
                Method::Lifecycle => hooks::lifecycle(fan_out, &request, params).await,
                Method::ListChannels => channels::list(fan_out, &request, params).await,
                _ => this.router.forward(&request, params).await,
            }
        })
    }

    /// Hands a piece of a streamed answer to the deployment that asked for it, and to no other.
    pub fn pass_chunk(&self, params: Params<'_>, outlet: &Outlet) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Chunk {
            request_id: u64,
        }
        if let Ok(Chunk { request_id }) = params.parse()
            && let Some(child) = self.children.asker(request_id)
        {
            let session = child.session();
            session.notice(Method::InferenceChunk, params, outlet);
        }
    }
}
