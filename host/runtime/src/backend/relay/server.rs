//! One run of a server, from its start to its end.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt as _;
use serde_json::{Value, json};
use tokio::sync::{SetOnce, mpsc};
use tokio_util::sync::CancellationToken;
use vivarium_egress::SecretWatch;
use vivarium_policy::Limit;
use vivarium_protocol::{List, RpcError, code, json::Object};
use vivarium_sandbox::{
    Fault,
    server::{Line, ServerContext},
};

use super::{
    attachment::Attachment,
    first_call::RootsQuestions,
    inbound::Inbound,
    introduction::{self, ServerIntroduction},
    link::{Ending, Link},
    lists::ServerLists,
    live::LiveRequests,
    remote::{self, UNDELIVERED},
    requests::Requests,
    settings::Settings,
    stored::{self, Recorder},
};
use crate::{
    deployment::{Release, calls::CallError},
    session::Agent,
};

const QUEUED_OUTPUT: usize = 4;
/// How long a server gets to finish after the end of its input.
const GRACE: Duration = Duration::from_millis(500);
/// A server's changes that are closer together than this reach the agent as one.
const PACE: Duration = Duration::from_millis(50);
/// A server whose client is still connected gives way only after this long without a request.
const LONG_UNUSED: Duration = Duration::from_secs(60);

pub(super) struct Server {
    pub release: Arc<Release>,
    pub link: Arc<Link>,
    pub requests: Arc<Requests>,
    pub lists: Arc<ServerLists>,
    pub live: Arc<LiveRequests>,
    pub attachment: Arc<Attachment>,
    pub recorder: Arc<Recorder>,
    pub roots_questions: RootsQuestions,
    /// The secrets whose values are in the server's variables, or that opened its session.
    secrets: SecretWatch,
    settings: Settings,
    introduction: SetOnce<ServerIntroduction>,
}

impl Server {
    /// Makes a server that fits its client as that is now. Pass the receiver to [`Self::run`].
    pub fn new(attachment: &Arc<Attachment>) -> (Arc<Self>, mpsc::Receiver<Line>) {
        let binding = attachment.binding();
        let (context, agent) = (binding.context(), &binding.agent);
        let (release, permit) = (context.release(), binding.guard.permit());
        let (link, lines) = Link::new(context, &release, &permit);
        let requests = Requests::new(&link, client_capabilities(agent), is_shared(agent));
        let secrets = context.sandbox.secrets();
        let key = stored::key(context, &release, &permit, requests.client());
        let recorder = Recorder::new(attachment, &release, key);
        let server = Self {
            lists: ServerLists::new(attachment, &release, &requests, &recorder),
            live: LiveRequests::new(attachment, &requests),
            attachment: attachment.clone(),
            secrets: match release.remote() {
                Some(_) => SecretWatch::of_all(&secrets),
                None => SecretWatch::in_environment(&secrets, permit.environment()),
            },
            settings: Settings::default(),
            introduction: SetOnce::new(),
            roots_questions: RootsQuestions::default(),
            recorder,
            release,
            link,
            requests,
        };
        (Arc::new(server), lines)
    }

    /// Whether it has its client's plugin, permissions and secrets.
    pub fn fits(&self) -> bool {
        self.release.digest == self.attachment.context().release().digest
            && self
                .link
                .permit()
                .reaches_as(&self.attachment.binding().guard.permit())
            && !self.secrets.is_outdated()
    }

    /// Whether it was told of the capabilities that its client has now. One that outlasts sessions
    /// is not restarted for that, since each of its questions is checked against the client.
    pub fn knows_client(&self) -> bool {
        self.attachment.was_kept()
            || *self.requests.client() == client_capabilities(&self.attachment.binding().agent)
    }

    /// Hears that it has been lent to another session.
    pub fn meet_client(&self) {
        let agent = &self.attachment.binding().agent;
        self.requests.set_shared(is_shared(agent));
    }

    pub fn is_introduced(&self) -> bool {
        self.introduction.initialized()
    }

    /// Whether it is running for an open session or an absent agent, and has no request.
    pub fn can_give_way(&self) -> bool {
        let agent = &self.attachment.binding().agent;
        self.is_introduced()
            && !self.link.stop().is_cancelled()
            && !agent.closed.is_cancelled()
            && (agent.is_idle() || self.is_unused_for(LONG_UNUSED))
    }

    /// Whether it has had no request for this long, and nobody waits to hear from it.
    fn is_unused_for(&self, time: Duration) -> bool {
        self.requests.are_all_answered()
            && self.requests.last_used().elapsed() >= time
            && !self.attachment.was_kept()
            && self.attachment.binding().changes.watched().is_empty()
    }

    /// Stops a server that was started only for its lists, once those are stored.
    async fn stop_if_uncalled(&self) {
        let patience = self.link.time_limit(Limit::HandshakeTime);
        while !self.recorder.was_called() {
            tokio::time::sleep(patience).await;
            // A request holds this lock from choosing its server until it has been sent.
            let client = self.attachment.client();
            let _in_order = client.in_order.lock().await;
            if !self.recorder.stands_in() || self.attachment.was_kept() {
                return;
            }
            if self.is_unused_for(patience / 2) {
                return self.link.end(Ending::Outdated);
            }
        }
    }

    /// Resolves once it has finished its handshake, and never if that fails.
    pub async fn introduced(&self) {
        self.introduction.wait().await;
    }

    /// Resolves once it has finished its handshake, or has ended.
    pub async fn ready(&self) -> Result<&ServerIntroduction, RpcError> {
        tokio::select! {
            biased;
            introduction = self.introduction.wait() => Ok(introduction),
            failure = self.link.failure() => Err(failure),
        }
    }

    /// Tells it whatever is news of its client's grant, log level and subscriptions.
    pub async fn catch_up(&self) -> Result<(), RpcError> {
        let introduction = self.ready().await?;
        let (attachment, requests) = (&self.attachment, &self.requests);
        self.settings.send(attachment, requests, introduction).await
    }

    /// Runs the guest until it and its I/O have ended. `on_live` is called if the server turns out
    /// to have things to say unasked.
    pub async fn run(
        self: &Arc<Self>,
        lines: mpsc::Receiver<Line>,
        on_live: impl FnOnce() + Send + 'static,
    ) {
        let closing = CancellationToken::new();
        let closed = async {
            self.close_in_time(&closing).await;
            std::future::pending().await
        };
        // The handshake gets a task, since it may switch the release and so wait for this server to
        // end.
        let converse = self.clone().converse(on_live);
        let running = match self.release.remote() {
            Some(address) => remote::run(self, address, lines, &closing, converse).boxed(),
            None => self.run_guest(lines, &closing, converse).boxed(),
        };
        let ran = tokio::select! {
            ran = running => ran,
            never = closed => never,
        };
        if let Err(failure) = ran
            && !closing.is_cancelled()
            && self.link.ending().is_none()
        {
            self.attachment.context().warn(&failure.message);
            self.link.end(Ending::Failed(failure));
        }
        self.link.stop().cancel();
        self.link.ended().cancel();
    }

    /// Ends the guest's input when it has no client left, or when the deployment has drained, and
    /// stops the guest a little later.
    async fn close_in_time(&self, closing: &CancellationToken) {
        let drained = async {
            self.attachment
                .context()
                .shutdown
                .draining
                .cancelled()
                .await;
            self.requests.drain().await;
        };
        tokio::select! {
            () = self.attachment.ended() => {}
            () = drained => {}
        }
        closing.cancel();
        // A closed session tells its backend of no narrowing, which must still bite at once.
        let mut permits = self.attachment.binding().guard.changes();
        let outdated = async { while self.fits() && permits.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(GRACE, outdated).await;
        self.link.stop().cancel();
    }

    async fn run_guest(
        self: &Arc<Self>,
        lines: mpsc::Receiver<Line>,
        closing: &CancellationToken,
        converse: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), RpcError> {
        let (context, stop) = (self.attachment.context(), self.link.stop());
        let servers = &self.attachment.deployment().servers;
        let preparing = async {
            let program = self
                .release
                .program()
                .await
                .map_err(CallError::Unloadable)?;
            let (slot, mut stay) = (servers.slots.take(self).await?, None);
            if self.release.offer.declared().home {
                stay = Some(servers.home.enter().await?);
            }
            Ok::<_, RpcError>((program, slot, stay))
        };
        let prepared = closing.run_until_cancelled(stop.run_until_cancelled(preparing));
        let Some((program, _slot, stay)) = prepared.await.flatten().transpose()? else {
            return Ok(());
        };
        let (output, said) = mpsc::channel(QUEUED_OUTPUT);
        let guest = ServerContext {
            program,
            context: context.sandbox.clone(),
            permit: self.link.permit().clone(),
            scope: context.scope.clone(),
            agent: self.attachment.binding().guard.subscriber().clone(),
            refusals: self.requests.refusals().clone(),
            folders: stay.as_ref().map(|stay| stay.folders.clone()),
            extra_instances: servers.slots.free().clone(),
            output,
            closing: closing.clone(),
            stop: stop.clone(),
        };
        tokio::spawn(converse);
        // What the guest wrote before it ended still counts.
        let inbound = Inbound::new(self);
        let reading = stop.run_until_cancelled(inbound.read(said));
        let running = async { tokio::join!(self.link.run(guest, lines), reading).0 };
        let fault = match stay {
            Some(stay) => stay.during(running).await,
            None => running.await,
        };
        match fault {
            Fault::Stopped(_) => Ok(()),
            Fault::Trap(cause) => Err(self.explain_stop(&cause)),
            other => Err(self.explain_stop(&other.to_string())),
        }
    }

    /// Adds what the host refused the server, or did not give it, to the cause of its stop.
    fn explain_stop(&self, cause: &str) -> RpcError {
        let shortfalls = self.link.permit().offer().shortfalls().iter();
        let unmet = shortfalls.filter(|lack| lack.feature_set.is_none());
        let mut lines = vec![format!("The server stopped: {cause}")];
        lines.extend(self.requests.refusals().take());
        lines.extend(unmet.map(ToString::to_string));
        let likely = crate::MissingVariable::behind_stop(cause);
        lines.extend(self.link.advice_on(likely));
        let message = lines.join("\n");
        // Its last words, and what it was refused, may be about any client's request.
        if let Some((headline, _)) = message.split_once('\n')
            && self.requests.has_served_several()
        {
            self.attachment.context().warn(&message);
            let headline = headline.trim_end_matches('\r');
            return RpcError::internal(format!(
                "{headline}. The deployment's log has its last output"
            ));
        }
        RpcError::internal(message)
    }

    /// Shakes hands, and then keeps the server and its client in step.
    async fn converse(self: Arc<Self>, on_live: impl FnOnce()) {
        let deployment = self.attachment.deployment();
        let (release, requests) = (&self.release, &self.requests);
        // A remote server may have changed its era since that was remembered.
        let code = if requests.is_stateless() {
            UNDELIVERED
        } else {
            code::INTERNAL_ERROR
        };
        match introduction::shake_hands(deployment, release, requests, &self.recorder, on_live)
            .await
        {
            Ok(introduction) => {
                let _ = self.introduction.set(introduction);
                let attending = async { tokio::join!(self.follow(), self.stop_if_uncalled()) };
                self.link.stop().run_until_cancelled(attending).await;
            }
            Err(_) if self.link.stop().is_cancelled() => {}
            Err(error) => {
                let message = format!("The server did not start: {}", error.message);
                deployment.context.warn(&message);
                self.link.end(Ending::Failed(RpcError::new(code, message)));
            }
        }
    }

    async fn follow(&self) {
        let mut attachments = self.attachment.changes();
        let mut approvals = self.attachment.deployment().approval.changes();
        loop {
            let binding = self.attachment.binding();
            let (changes, mut permits) = (&binding.changes, binding.guard.changes());
            if self.catch_up().await.is_err() {
                return;
            }
            tokio::select! {
                _ = attachments.changed() => {}
                _ = permits.changed() => {}
                _ = approvals.changed() => {
                    for list in List::ANNOUNCED {
                        self.lists.changed(list);
                    }
                }
                () = changes.reported() => {
                    changes.wake();
                    tokio::time::sleep(PACE).await;
                }
            }
        }
    }
}

/// A handshake or a connection belongs to one client. Stateless requests on HTTP have neither.
fn is_shared(agent: &Agent) -> bool {
    agent.handshake().is_none() && agent.peer.outlet().is_none()
}

/// The capabilities that a server is told of. Stateless clients share a server, so that may ask
/// anything, and each question is checked against its request.
pub(super) fn client_capabilities(agent: &Agent) -> Value {
    let mut capabilities = Object::new();
    for name in ["sampling", "elicitation", "roots"] {
        let declared = match agent.handshake() {
            Some(handshake) => handshake.client[name].clone(),
            None => json!({}),
        };
        if declared.is_object() {
            capabilities.insert(name.into(), declared);
        }
    }
    capabilities.into()
}
