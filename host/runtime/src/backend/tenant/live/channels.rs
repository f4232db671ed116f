//! An agent's channel methods: finding the deployment whose channel is named (MCPL §14.3).

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_protocol::{Method, RpcError, code};

use super::{
    fan_out::FanOut,
    ids::{relabel_descriptor, relabel_result},
    order::{Queues, in_turn},
};
use crate::{
    backend::tenant::{
        PATIENCE, WaitingRoom, children::Children, forward::hand_over, names::split_name,
    },
    members::{Members, member, set_member, text_member},
    session::{
        Agent,
        request::{Outcome, Request, raw},
    },
};

const ID: &str = "channelId";
const TYPE: &str = "type";

/// Lists the channels of every deployment that answers in time.
pub(super) async fn list(fan_out: &FanOut, request: &Request, params: Members) -> Outcome {
    let (mut tickets, mut merged) = (Vec::new(), Vec::new());
    for part in fan_out.ask(request, PATIENCE, |_| params.clone()).await? {
        let Some(ticket) = part.hold() else { continue };
        tickets.push(ticket);
        let Some(channels) = member::<Vec<Value>>(&part.result, "channels") else {
            part.warn(request.method, "Its answer has no list of channels");
            continue;
        };
        for mut channel in channels {
            relabel_descriptor(&part.child.label, &mut channel);
            merged.push(channel);
        }
    }
    raw(json!({"channels": merged}))
}

pub(super) struct ChannelRouter {
    agent: Arc<Agent>,
    children: Arc<Children>,
    waiting: WaitingRoom,
    queues: Queues,
}

impl ChannelRouter {
    pub fn new(agent: &Arc<Agent>, children: &Arc<Children>, waiting: &WaitingRoom) -> Self {
        Self {
            agent: agent.clone(),
            children: children.clone(),
            waiting: waiting.clone(),
            queues: Queues::default(),
        }
    }

    /// Answers a method that names a channel, or the type of one to open.
    pub async fn forward(&self, request: &Request, mut params: Members) -> Outcome {
        let opens_new =
            request.method == Method::OpenChannel && member::<String>(&params, ID).is_none();
        let key = if opens_new { TYPE } else { ID };
        let given = text_member(&params, key)?;
        let (prefix, _) = split_name(&given).ok_or_else(|| unknown(key, &given))?;

        let finding = async {
            let turn = self.queues.of(prefix).lock_owned().await;
            let child = match self.children.open_child(prefix) {
                Some(child) => Some(child),
                None => self.children.wait_for(prefix).await?,
            };
            Ok::<_, RpcError>((turn, child.ok_or_else(|| unknown(key, &given))?))
        };
        let (turn, child) = self.waiting.enter()?.hold(request, finding).await??;

        for key in [ID, TYPE] {
            let given: Option<String> = member(&params, key);
            if let Some(own) = given.as_deref().and_then(|it| child.label.prefix.own(it)) {
                set_member(&mut params, key, own);
            }
        }
        let result = in_turn(turn, hand_over(&self.agent, &child, request, params)).await?;
        let result = serde_json::from_str(result.get()).map_err(RpcError::internal)?;
        raw(relabel_result(&child.label, request.method, result)?)
    }
}

fn unknown(key: &str, given: &str) -> RpcError {
    if key == TYPE {
        let message =
            format!("Unknown type of channel {given:.64}; types here are DEPLOYMENT__TYPE");
        return RpcError::new(code::CHANNEL_OPEN_FAILED, message);
    }
    let message = format!("Unknown channel {given:.200}; ids here are DEPLOYMENT__ID");
    RpcError::new(code::UNKNOWN_CHANNEL, message).with_data(json!({ID: given}))
}
