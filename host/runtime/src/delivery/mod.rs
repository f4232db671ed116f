//! What the host sends an agent unasked: events from the outbox, the plugin's channels, and its
//! requests for inference.
//!
//! [`outbox`] decides the order, the retries and the grant of events once. A sink, such as
//! [`push`] or one of the [`callbacks`], only knows how to carry one event and how to read its
//! acknowledgement.

pub(crate) mod callbacks;
mod channels;
pub(crate) mod claude;
pub(crate) mod events;
mod inference;
mod lease;
pub(crate) mod occurrence;
mod outbox;
pub(crate) mod plain;
mod push;
mod server_channels;
mod session_sink;
mod window;

use std::sync::{Arc, OnceLock};

use self::{
    channels::ChannelRegistry, inference::Inference, push::PushSink, session_sink::SessionSink,
};
pub(crate) use self::{
    lease::LeaseGuard,
    server_channels::{Descriptors, ServerChannels, stand_in},
};
use crate::{
    Deployment,
    deployment::Context,
    session::{Agent, enrollment::Enrollment, guard::Guard},
};

/// All that one session is sent unasked.
pub(crate) struct Outbound {
    context: Arc<Context>,
    agent: Arc<Agent>,
    outbox: SessionSink,
    pub channels: Arc<ChannelRegistry>,
    pub inference: Arc<Inference>,
    is_running: OnceLock<()>,
}

impl Outbound {
    pub fn new(
        deployment: &Deployment,
        agent: &Arc<Agent>,
        guard: &Arc<Guard>,
        enrollment: &Arc<Enrollment>,
    ) -> Arc<Self> {
        let context = &deployment.context;
        let channels = ChannelRegistry::new(context, guard);
        let sink = PushSink::new(context, agent, &channels);
        Arc::new(Self {
            context: context.clone(),
            agent: agent.clone(),
            outbox: SessionSink::new(context, agent, guard, enrollment, sink),
            channels,
            inference: Inference::new(deployment, agent, guard),
            is_running: OnceLock::new(),
        })
    }

    /// Sends for as long as it is polled. It returns at once if the plugin has nothing to send, or
    /// this is running already.
    pub async fn run(&self) {
        if !self.context.release().is_live() || self.is_running.set(()).is_err() {
            return;
        }
        let speak = || async {
            tokio::join!(
                self.outbox.deliver(),
                self.channels.keep_registered(),
                self.inference.serve()
            );
        };
        // The futures are boxed, since most sessions never get here.
        match self.agent.replica() {
            Some(replica) => Box::pin(replica.while_holder(speak)).await,
            None => Box::pin(speak()).await,
        }
    }
}
