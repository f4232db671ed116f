//! The code in which `wasi:http` gives each failure of a request.

use vivarium_egress::{BodyError, Error, NetworkFault};
use vivarium_policy::{Bound, Limit};
use wasmtime_wasi_http::Error as Code;

pub(super) fn code_of(error: Error) -> Code {
    match error {
        Error::Limit(reached) if reached.bound == Bound::Limit(Limit::OpenRequests) => {
            Code::ConnectionLimitReached
        }
        Error::Denied(_) | Error::Limit(_) | Error::Unredactable(_) => Code::HttpRequestDenied,
        Error::InvalidUrl(_) => Code::HttpRequestUriInvalid,
        Error::InvalidMessage(_) => Code::HttpProtocolError,
        Error::InvalidSecret(message) => Code::InternalError(Some(message)),
        // A guest's body fails with a code of its own.
        Error::UnfinishedBody(BodyError(cause)) => match cause.downcast::<Code>() {
            Ok(code) => *code,
            Err(cause) => Code::InternalError(Some(cause.to_string())),
        },
        Error::Network { fault, .. } => match fault {
            NetworkFault::Dns => Code::DnsError {
                rcode: None,
                info_code: None,
            },
            NetworkFault::Unreachable => Code::DestinationUnavailable,
            NetworkFault::Refused => Code::ConnectionRefused,
            NetworkFault::ConnectTimeout => Code::ConnectionTimeout,
            NetworkFault::ReadTimeout => Code::ConnectionReadTimeout,
            NetworkFault::Terminated => Code::ConnectionTerminated,
            NetworkFault::Certificate => Code::TlsCertificateError,
            NetworkFault::Tls => Code::TlsProtocolError,
            NetworkFault::ProxySetting => Code::ConfigurationError,
            NetworkFault::Protocol => Code::HttpProtocolError,
            NetworkFault::IncompleteResponse => Code::HttpResponseIncomplete,
            NetworkFault::Upgrade => Code::HttpUpgradeFailed,
        },
    }
}

/// The code for every use of a request or its response after the call that sent it.
pub(super) fn call_ended() -> Code {
    Code::InternalError(Some("The call that sent this request has ended".into()))
}
