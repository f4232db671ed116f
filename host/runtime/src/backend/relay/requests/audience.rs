//! Finding the agent's request that a server's progress, log line or question belongs to.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use serde_json::Value;
use tokio::sync::mpsc;
use vivarium_sandbox::Observer;

use super::{Heard, ROUND, Requests};
use crate::session::{Agent, Outlet, Severity, observer::RequestObserver, request::Request};

/// The agent's request that one of the host's stands for.
#[derive(Clone)]
pub(crate) struct Audience {
    pub outlet: Outlet,
    pub client: Arc<Value>,
    pub is_stateless: bool,
    observer: Option<Arc<dyn Observer>>,
    log_level: Option<Severity>,
}

impl Audience {
    pub fn of(request: &Request, agent: &Agent) -> Self {
        Self {
            outlet: request.outlet.clone(),
            client: request.client.clone(),
            is_stateless: request.is_stateless(),
            observer: RequestObserver::of(request, agent, None),
            log_level: request.log_level(agent).ok().flatten(),
        }
    }
}

impl Requests {
    /// Whether a message that is about no known request must reach nobody.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(SeqCst)
    }

    pub fn set_shared(&self, is_shared: bool) {
        self.is_shared.store(is_shared, SeqCst);
    }

    /// Whether the server's output so far may be about more than one client's request.
    pub fn has_served_several(&self) -> bool {
        self.attribution.lock().has_served_several()
    }

    /// Whether the server's lines could be any client's, and do not say whose they are.
    fn must_attribute(&self) -> bool {
        self.is_shared() && !self.link.separates_requests()
    }

    /// The request that a question is about, if that is certain. `during` is what the link says.
    pub fn question_is_about(&self, during: Option<u64>) -> Option<u64> {
        if self.must_attribute() {
            let is_host_asking = !self.waiting.lock().is_empty();
            self.attribution.lock().asker(is_host_asking)
        } else {
            during
        }
    }

    /// The request that a log line is about, if that is certain. `during` is what the link says.
    pub fn log_is_about(&self, during: Option<u64>) -> Option<u64> {
        if self.must_attribute() {
            let is_host_asking = !self.waiting.lock().is_empty();
            self.attribution.lock().logger(is_host_asking)
        } else {
            during
        }
    }

    /// The observer of the request whose id is this progress token.
    pub fn observer(&self, token: u64) -> Option<Arc<dyn Observer>> {
        let waiting = self.waiting.lock();
        let audience = waiting.get(&(token % ROUND))?.audience.as_ref()?;
        audience.observer.clone()
    }

    /// The outlet of the request that a log line is `about`, or else of the newest one, if that
    /// wants the line. A request in a session wants it if the session does.
    pub fn log_outlet(
        &self,
        about: Option<u64>,
        level: Severity,
        session_wants: bool,
    ) -> Option<Outlet> {
        self.waiting.lock().iter().rev().find_map(|(id, waiter)| {
            let audience = waiter.audience.as_ref()?;
            let wants = if audience.is_stateless {
                audience.log_level.is_some_and(|least| level >= least)
            } else {
                session_wants
            };
            (wants && about.is_none_or(|about| about == *id)).then(|| audience.outlet.clone())
        })
    }

    /// The request that a question is `about`, or else the newest one, if its client can be asked
    /// and has the `needed` capability.
    pub fn to_ask(
        &self,
        about: Option<u64>,
        needed: &str,
    ) -> Option<(Audience, mpsc::UnboundedSender<Heard>)> {
        self.waiting.lock().iter().rev().find_map(|(id, waiter)| {
            let audience = waiter.audience.as_ref()?;
            let can_ask = audience.client[needed].is_object()
                && (!audience.is_stateless || waiter.method.may_ask());
            (can_ask && about.is_none_or(|about| about == *id))
                .then(|| (audience.clone(), waiter.heard.clone()))
        })
    }
}
