//! Finds a placeholder that leaves in a JSON or form field for which its secret is not declared.
//!
//! The message goes out as it is, and the service refuses it without saying why. A denial says how
//! to declare the field.

use std::sync::Arc;

use http_body_util::BodyExt as _;
use serde_json::Value;
use vivarium_policy::{Denial, Destination, Permit, SecretLocation};

use super::Secrets;
use crate::{Error, Reporter, RequestBody};

/// A message that carries a key is short, and a longer one is not searched.
const MAX_BYTES: usize = 64 * 1024;
/// A word such as `Bearer` may come before a key. Among more text, a placeholder is only quoted.
const MAX_PREFIX_BYTES: usize = 16;

/// Collects one message as it leaves, and reports on it when it is dropped.
pub struct StrayWatch {
    secrets: Arc<Secrets>,
    permit: Arc<Permit>,
    destination: Destination,
    report: Reporter,
    message: Option<Vec<u8>>,
}

impl StrayWatch {
    pub fn new(
        secrets: Arc<Secrets>,
        permit: &Arc<Permit>,
        destination: &Destination,
        report: &Reporter,
    ) -> Self {
        let is_wanted = !secrets.values.is_empty();
        Self {
            secrets,
            permit: permit.clone(),
            destination: destination.clone(),
            report: report.clone(),
            message: is_wanted.then(Vec::new),
        }
    }

    /// Watches a body as it is sent.
    pub fn over(mut self, body: RequestBody) -> RequestBody {
        if self.message.is_none() {
            return body;
        }
        let watched = body.map_frame(move |frame| {
            if let Some(data) = frame.data_ref() {
                self.see(data);
            }
            frame
        });
        watched.boxed_unsync()
    }

    pub(crate) fn see(&mut self, bytes: &[u8]) {
        match &mut self.message {
            Some(message) if message.len() + bytes.len() <= MAX_BYTES => {
                message.extend_from_slice(bytes);
            }
            message => *message = None,
        }
    }
}

impl Drop for StrayWatch {
    fn drop(&mut self) {
        if let Some(message) = &self.message
            && let Some(denial) =
                stray_placeholder(&self.secrets, &self.permit, &self.destination, message)
        {
            (self.report)(&Error::from(denial));
        }
    }
}

/// The denial for the first placeholder that a whole message has in an undeclared field.
pub fn stray_placeholder(
    secrets: &Secrets,
    permit: &Permit,
    destination: &Destination,
    message: &[u8],
) -> Option<Denial> {
    if message.len() > MAX_BYTES || secrets.placeholders_in(message).is_empty() {
        return None;
    }
    let check = |text: &str, place: &dyn Fn() -> SecretLocation| {
        let (name, _) = secrets.named_in(text).find(|(_, secret)| {
            let prefix = text.strip_suffix(&secret.placeholder);
            prefix.is_some_and(|prefix| prefix.len() <= MAX_PREFIX_BYTES)
        })?;
        permit.require_secret_at(name, destination, &place()).err()
    };
    if let Ok(value) = serde_json::from_slice(message) {
        let in_field =
            |text: &str, path: &[String]| check(text, &|| SecretLocation::Json(path.join(".")));
        return find(&value, &mut Vec::new(), &in_field);
    }
    let mut fields = url::form_urlencoded::parse(message);
    let is_form = message.iter().all(u8::is_ascii_graphic);
    let found =
        fields.find_map(|(key, text)| check(&text, &|| SecretLocation::Form(key.to_string())));
    found.filter(|_| is_form)
}

fn find(
    value: &Value,
    path: &mut Vec<String>,
    check: &impl Fn(&str, &[String]) -> Option<Denial>,
) -> Option<Denial> {
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) if !path.is_empty() => return check(text, path),
        Value::Object(members) => members.iter().map(|(k, v)| (k.clone(), v)).collect(),
        Value::Array(items) => (0..).map(|at: usize| at.to_string()).zip(items).collect(),
        _ => return None,
    };
    children.into_iter().find_map(|(step, child)| {
        path.push(step);
        let found = find(child, path, check);
        path.pop();
        found
    })
}
