//! Why a connection failed, as `vivarium:connections` tells a guest.

use std::sync::Arc;

use parking_lot::Mutex;
use vivarium_egress::{Error, NetworkFault};
use wasmtime::component::{ComponentType, Lower};
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;

use crate::imports::http::Sender;

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
pub(super) enum Cause {
    #[component(name = "denied")]
    Denied,
    #[component(name = "limit")]
    Limit,
    #[component(name = "invalid")]
    Invalid,
    #[component(name = "dns")]
    Dns,
    #[component(name = "refused")]
    Refused,
    #[component(name = "unreachable")]
    Unreachable,
    #[component(name = "timeout")]
    Timeout,
    #[component(name = "reset")]
    Reset,
    #[component(name = "certificate")]
    Certificate,
    #[component(name = "tls")]
    Tls,
}

/// The WIT's `failure`.
#[derive(Clone, ComponentType, Lower)]
#[component(record)]
pub(super) struct Problem {
    pub fault: Cause,
    pub message: String,
}

impl Problem {
    /// Also tells the log of the error, and the agent if the call fails.
    pub fn reported(sender: &Sender, error: &Error) -> Self {
        let fault = match error {
            Error::Denied(_) | Error::Unredactable(_) => Cause::Denied,
            Error::Limit(_) => Cause::Limit,
            Error::InvalidUrl(_)
            | Error::InvalidMessage(_)
            | Error::InvalidSecret(_)
            | Error::UnfinishedBody(_) => Cause::Invalid,
            Error::Network { fault, .. } => match fault {
                NetworkFault::Dns => Cause::Dns,
                NetworkFault::Refused => Cause::Refused,
                NetworkFault::Unreachable | NetworkFault::ProxySetting => Cause::Unreachable,
                NetworkFault::ConnectTimeout | NetworkFault::ReadTimeout => Cause::Timeout,
                NetworkFault::Certificate => Cause::Certificate,
                NetworkFault::Tls => Cause::Tls,
                NetworkFault::Terminated
                | NetworkFault::Protocol
                | NetworkFault::IncompleteResponse
                | NetworkFault::Upgrade => Cause::Reset,
            },
        };
        let message = sender.note(error);
        Self { fault, message }
    }

    pub fn call_ended() -> Self {
        Self {
            fault: Cause::Reset,
            message: "The call that opened this connection has ended".into(),
        }
    }

    pub fn code(&self) -> ErrorCode {
        match self.fault {
            Cause::Denied => ErrorCode::AccessDenied,
            Cause::Limit => ErrorCode::NewSocketLimit,
            Cause::Invalid => ErrorCode::InvalidArgument,
            Cause::Dns => ErrorCode::NameUnresolvable,
            Cause::Refused => ErrorCode::ConnectionRefused,
            Cause::Unreachable => ErrorCode::RemoteUnreachable,
            Cause::Timeout => ErrorCode::Timeout,
            Cause::Reset | Cause::Certificate | Cause::Tls => ErrorCode::ConnectionReset,
        }
    }
}

/// Where a task leaves a failure for the guest.
#[derive(Clone, Default)]
pub(super) struct LastProblem(Arc<Mutex<Option<Problem>>>);

impl LastProblem {
    pub fn set(&self, problem: Problem) {
        *self.0.lock() = Some(problem);
    }

    pub fn get(&self) -> Option<Problem> {
        self.0.lock().clone()
    }

    pub fn take(&self) -> Option<Problem> {
        self.0.lock().take()
    }
}
