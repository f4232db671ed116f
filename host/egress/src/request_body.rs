//! What must be done to a request's body before it leaves.

use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::BodyExt as _;
use vivarium_policy::{Limit, Limits, Permit};

use crate::{
    Error, Outbound, RequestBody, full_body,
    http_connection::Head,
    secrets::{Swap, sigv4},
};

/// A type of body in which secrets have fields.
#[derive(Clone, Copy)]
pub(crate) enum Fields {
    Json,
    Form,
}

pub(crate) enum Body {
    Streamed(RequestBody),
    Whole(Vec<u8>),
}

impl Fields {
    /// The body's type, if it is declared to be that and nothing else. Under any other, a server
    /// could read the declared field as part of some free text.
    fn of(headers: &HeaderMap) -> Option<Self> {
        let mut types = headers.get_all(header::CONTENT_TYPE).iter();
        let (Some(Ok(only)), None) = (types.next().map(HeaderValue::to_str), types.next()) else {
            return None;
        };
        let essence = only.split(';').next()?.trim().to_ascii_lowercase();
        match essence
            .strip_prefix("application/")
            .filter(|_| !only.contains(','))?
        {
            "x-www-form-urlencoded" => Some(Self::Form),
            subtype => (subtype == "json" || subtype.ends_with("+json")).then_some(Self::Json),
        }
    }

    /// The body's type, if a secret is declared for a field of that type at its destination.
    pub fn declared(head: &Head, permit: &Permit) -> Option<Self> {
        Self::of(&head.headers).filter(|fields| match fields {
            Self::Json => permit.secret_fields(&head.destination).next().is_some(),
            Self::Form => permit
                .secret_form_fields(&head.destination)
                .next()
                .is_some(),
        })
    }

    pub fn swap(self, swap: &Swap, text: &str) -> Result<String, Error> {
        match self {
            Self::Json => swap.json(text.into()),
            Self::Form => swap.form(text),
        }
    }
}

impl Body {
    /// Streams the body, unless it must be whole first: to swap a field, to sign it, or because the
    /// headers alone would complete the request.
    pub async fn read(
        mut body: RequestBody,
        request: &Outbound,
        permit: &Permit,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let Outbound { head, signer, .. } = request;
        let length = head.headers.get(header::CONTENT_LENGTH);
        // A body of unknown length goes with neither of these, as in HTTP/1.1 it would not.
        if length.is_none() && [Method::GET, Method::HEAD].contains(&head.method) {
            return Ok(Self::Streamed(full_body(Vec::new())));
        }
        let must_be_whole = length
            .is_some_and(|it| it.as_bytes().iter().all(|digit| *digit == b'0'))
            || Fields::declared(head, permit).is_some()
            || signer.is_some() && sigv4::needs_body(&head.headers);
        if !must_be_whole {
            return Ok(Self::Streamed(body));
        }
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(Error::UnfinishedBody)?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            if bytes.len() > limits.size(Limit::MessageSize) {
                return Err(limits.reached(Limit::MessageSize).into());
            }
        }
        Ok(Self::Whole(bytes))
    }

    /// The bytes of a body that is whole.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Streamed(_) => &[],
            Self::Whole(bytes) => bytes,
        }
    }

    pub fn into_stream(self) -> RequestBody {
        match self {
            Self::Streamed(body) => body,
            Self::Whole(bytes) => full_body(bytes),
        }
    }
}
