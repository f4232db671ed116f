//! The error codes of `wasi:http`, in words.

use wasip2::http::types::ErrorCode;

use crate::{Error, ErrorKind};

pub(super) fn explain(code: ErrorCode) -> Error {
    use ErrorCode::*;
    use ErrorKind::{Denied, Invalid, Limit, Other, Unavailable};

    let (kind, words) = match &code {
        HttpRequestDenied => (Denied, "the host does not allow it"),
        DestinationIpProhibited => (
            Denied,
            "the host does not allow the address that the name resolves to",
        ),
        ConnectionLimitReached => (Limit, "the plugin has reached the host's limit on requests"),
        DnsTimeout => (Unavailable, "looking up the name timed out"),
        DnsError(_) | DestinationNotFound => (Unavailable, "the name was not found"),
        DestinationUnavailable | DestinationIpUnroutable => {
            (Unavailable, "the server cannot be reached")
        }
        ConnectionRefused => (Unavailable, "the connection was refused"),
        ConnectionTerminated => (Unavailable, "the connection was closed early"),
        HttpResponseIncomplete => (Unavailable, "the response was cut short"),
        ConnectionTimeout => (Unavailable, "connecting timed out"),
        ConnectionReadTimeout | ConnectionWriteTimeout | HttpResponseTimeout => {
            (Unavailable, "the server timed out")
        }
        TlsCertificateError => (
            Other,
            "the server's TLS certificate is not trusted for this name",
        ),
        TlsProtocolError | TlsAlertReceived(_) => (Other, "the TLS handshake failed"),
        HttpProtocolError | HttpUpgradeFailed => {
            (Other, "the response is cut short or is not valid HTTP")
        }
        HttpRequestLengthRequired => (Invalid, "it needs a content-length"),
        HttpRequestBodySize(_) => (
            Invalid,
            "its body is too large, or not the size that content-length gives",
        ),
        HttpRequestMethodInvalid => (Invalid, "its method is not allowed"),
        HttpRequestUriInvalid => (Invalid, "its URL is malformed"),
        HttpRequestUriTooLong => (Invalid, "its URL is too long"),
        HttpRequestHeaderSectionSize(_)
        | HttpRequestHeaderSize(_)
        | HttpRequestTrailerSectionSize(_)
        | HttpRequestTrailerSize(_) => (Limit, "its headers are too large"),
        HttpResponseHeaderSectionSize(_)
        | HttpResponseHeaderSize(_)
        | HttpResponseTrailerSectionSize(_)
        | HttpResponseTrailerSize(_) => (Limit, "the response's headers are too large"),
        HttpResponseBodySize(_) => (Limit, "the response is too large"),
        HttpResponseTransferCoding(_) | HttpResponseContentCoding(_) => {
            (Other, "the response's coding is not supported")
        }
        LoopDetected => (Other, "it goes round in a loop"),
        ConfigurationError => (Other, "the host's network settings are wrong"),
        InternalError(message) => (
            Other,
            message.as_deref().unwrap_or("the host could not send it"),
        ),
    };
    Error::new(kind, words)
}
