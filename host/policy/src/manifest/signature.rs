//! How a manifest says that a webhook's deliveries are signed: by a sender's name, or part by part.

mod form;

use serde::{Deserialize, Serialize};

pub use self::form::{Claim, Form, Preamble, SignedTime, UnreadableHeader};
use self::form::{DeliveryId, Timestamp, Unit};
use crate::Name;

/// An HMAC-SHA-256 in a header. It is pinned as JSON, so a new field must be left out at its
/// default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Signature {
    pub secret: Name,
    pub form: Form,
    written: Box<Written>,
}

/// The keys of `[webhooks.NAME.signature]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    secret: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheme: Option<Scheme>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tolerance: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    separator: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_encoding: Option<SecretEncoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    covers: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<DeliveryId>,
}

/// A way of signing that the host knows by name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Scheme {
    Slack,
    Stripe,
    StandardWebhooks,
}

/// How a signature's bytes are written in its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
}

/// How the key follows from the secret's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecretEncoding {
    /// The text is the key, with any prefix that it has.
    #[default]
    Text,
    /// The text is the key in base64, which `whsec_` may precede.
    Base64,
}

impl Scheme {
    fn form(self, tolerance: u32) -> Form {
        let timestamp = |header: &str, prefix: &str| {
            Some(Timestamp {
                header: header.into(),
                prefix: prefix.into(),
                unit: Unit::Seconds,
                tolerance,
            })
        };
        match self {
            // A retry may be signed anew, so only the event's id in the body tells it for one.
            Self::Slack => Form {
                prefix: "v0=".into(),
                covers: "v0:{timestamp}:{body}".into(),
                timestamp: timestamp("X-Slack-Request-Timestamp", ""),
                id: Some(DeliveryId::Json("event_id".into())),
                ..Form::of_body("X-Slack-Signature")
            },
            Self::Stripe => Form {
                prefix: "v1=".into(),
                separator: Some(','),
                covers: "{timestamp}.{body}".into(),
                timestamp: timestamp("Stripe-Signature", "t="),
                id: Some(DeliveryId::Json("id".into())),
                ..Form::of_body("Stripe-Signature")
            },
            Self::StandardWebhooks => Form {
                prefix: "v1,".into(),
                encoding: Encoding::Base64,
                separator: Some(' '),
                secret_encoding: SecretEncoding::Base64,
                covers: "{id}.{timestamp}.{body}".into(),
                timestamp: timestamp("webhook-timestamp", ""),
                id: Some(DeliveryId::Header("webhook-id".into())),
                takes_svix_headers: true,
                ..Form::of_body("webhook-signature")
            },
        }
    }
}

impl Written {
    fn named_form(&self, scheme: Scheme) -> Result<Form, String> {
        let parts = [
            ("header", self.header.is_some()),
            ("prefix", self.prefix.is_some()),
            ("encoding", self.encoding.is_some()),
            ("separator", self.separator.is_some()),
            ("secret-encoding", self.secret_encoding.is_some()),
            ("covers", self.covers.is_some()),
            ("timestamp", self.timestamp.is_some()),
            ("id", self.id.is_some()),
        ];
        if let Some((key, _)) = parts.iter().find(|(_, is_given)| *is_given) {
            return Err(format!(
                "a `scheme` decides `{key}`, and takes only `secret` and `tolerance`"
            ));
        }
        Ok(scheme.form(self.tolerance.unwrap_or_else(form::five_minutes)))
    }

    /// Fills in `prefix` and `encoding`, which a pin has even at their defaults.
    fn general_form(&mut self) -> Result<Form, String> {
        let Some(header) = &self.header else {
            return Err(
                "a signature needs a `header`, or a `scheme`: `slack`, `stripe` or \
                        `standard-webhooks`"
                    .into(),
            );
        };
        if self.tolerance.is_some() {
            return Err("without a `scheme`, write `timestamp.tolerance`".into());
        }
        let of_body = Form::of_body(header);
        Ok(Form {
            prefix: self.prefix.get_or_insert_default().clone(),
            encoding: *self.encoding.get_or_insert_default(),
            separator: self.separator,
            secret_encoding: self.secret_encoding.unwrap_or_default(),
            covers: self.covers.clone().unwrap_or(of_body.covers),
            timestamp: self.timestamp.clone(),
            id: self.id.clone(),
            ..of_body
        })
    }
}

impl TryFrom<Written> for Signature {
    type Error = String;

    fn try_from(mut written: Written) -> Result<Self, String> {
        let form = match written.scheme {
            Some(scheme) => written.named_form(scheme)?,
            None => written.general_form()?,
        };
        Ok(Self {
            secret: written.secret.clone(),
            form,
            written: Box::new(written),
        })
    }
}

impl From<Signature> for Written {
    fn from(signature: Signature) -> Self {
        *signature.written
    }
}
