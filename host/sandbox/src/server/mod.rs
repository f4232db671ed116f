//! Guests that speak MCP themselves. Whatever their transport, they take [`Line`]s and give
//! [`ServerOutput`].

mod command;
mod http;
mod outline;
mod pipes;

use std::{borrow::Cow, sync::Arc};

use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Limit, LimitReached, Permit};
use vivarium_quota::Held;
use vivarium_store::{Scope, SubscriberId};

pub use crate::io::Refusals;
use crate::{
    Call, CallId, DeploymentContext, Entry, Failure, Fault, Finished, Instance, PrivateFolders,
    Program, Stop,
};

/// One message for a server.
pub struct Line {
    pub text: String,
    pub purpose: Purpose,
    /// Whether it is a request that must take effect before the lines that follow it, as a grant must.
    pub is_setting: bool,
    /// The headers in which MCP over HTTP repeats parts of the message.
    pub headers: Vec<(Cow<'static, str>, String)>,
    /// Counts the message towards the tenant's `memory` until the server has read it.
    pub held: Held,
}

impl AsRef<[u8]> for Line {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Request(u64),
    Cancellation(u64),
    Other,
}

/// What a server's transport gives the host.
pub enum ServerOutput {
    Message {
        /// The text is unchecked, but within `result-size`.
        text: String,
        /// The request on whose HTTP response it came. On a pipe that is not known.
        during: Option<u64>,
        /// Counts the message towards the tenant's `memory`.
        held: Held,
    },
    /// A line that was too large to take. Only its outermost members are left in the text.
    TooLarge(String, LimitReached),
    /// No answer to this request can follow. If none has come, this is why.
    Ended(u64, String),
}

/// What a server runs under, from its start to its end.
pub struct ServerContext {
    pub program: Arc<Program>,
    pub context: Arc<DeploymentContext>,
    pub permit: Arc<Permit>,
    pub scope: Scope,
    pub agent: Arc<SubscriberId>,
    /// The home and the temporary folder of a `command` that has them.
    pub folders: Option<PrivateFolders>,
    /// Collects what the host refuses the server.
    pub refusals: Refusals,
    /// Has a permit for each instance that the server may run beyond its first.
    pub extra_instances: Arc<Semaphore>,
    pub output: mpsc::Sender<ServerOutput>,
    /// This is cancelled when the server should finish, as at the end of its input.
    pub closing: CancellationToken,
    pub stop: CancellationToken,
}

impl ServerContext {
    fn instance(&self) -> Result<Box<Instance>, Fault> {
        // The host's own imports check a permit that would not follow the grant, and commit behind
        // the session's back. Locks do neither: they follow its folders, and it is started again
        // when those change.
        let is_refused = |name: &&str| {
            let interface = name.strip_prefix("vivarium:plugin/");
            interface.is_some_and(|it| !it.starts_with("locks@") && !it.starts_with("types@"))
        };
        let component = self.program.pre.component().component_type();
        let mut imports = component
            .imports(self.program.pre.engine())
            .map(|(name, _)| name);
        if let Some(name) = imports.find(is_refused) {
            return Err(Failure::invalid(format!(
                "A server may import only WASI and locks, and this imports {name:.100}"
            ))
            .into());
        }
        Ok(Instance::new(
            &self.program,
            &self.context,
            self.permit.environment(),
        )?)
    }

    async fn enter<E: Entry>(
        &self,
        instance: Box<Instance>,
        entry: E,
        stop: CancellationToken,
    ) -> Finished<E::Output> {
        let mut call = Call::new(CallId::fresh(), self.permit.clone(), &self.scope);
        call.agent = Some(self.agent.clone());
        call.io.share_refusals(self.refusals.clone());
        let stopped = async move {
            stop.cancelled().await;
            Stop::Cancelled
        };
        instance.run(call, Arc::new(entry), stopped).await
    }

    /// Counts a message that has come this far. While the tenant has no room, the server is kept
    /// waiting for a time.
    async fn make_room(&self, held: &mut Held, bytes: usize) -> Result<(), LimitReached> {
        let limits = self.permit.limits();
        if bytes > limits.size(Limit::ResultSize) {
            return Err(limits.reached(Limit::ResultSize));
        }
        held.cover_within(bytes, limits.time(Limit::HandshakeTime))
            .await
    }

    /// Passes on a whole message, which from here on counts by itself.
    async fn emit_message(&self, text: String, held: &mut Held, during: Option<u64>) {
        held.shrink_to(0);
        let held = self.context.account.owe(text.len());
        self.emit(ServerOutput::Message { text, during, held })
            .await;
    }

    async fn emit(&self, output: ServerOutput) {
        self.stop
            .run_until_cancelled(self.output.send(output))
            .await;
    }
}

fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
