//! How a callback's POSTs have been going. It is kept in the store, so that any host can show it.

use serde::{Deserialize, Serialize};
use vivarium_egress::{Error, NetworkFault, PostAnswer};
use vivarium_protocol::json;
use vivarium_store::{Callback, Millis};

/// A success is written down no more often than this, unless it ends a failure.
const SUCCESS_INTERVAL: Millis = 10_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallbackStatus {
    /// The time of the latest success, or of one up to ten seconds before it.
    pub delivered_at: Option<Millis>,
    /// Since when every POST has failed.
    pub failing_since: Option<Millis>,
    /// The latest failure and its time, which stay after a success.
    pub last_error: Option<(Millis, CallbackFailure)>,
    /// How many expired events the receiver has been told of.
    pub(super) told_expired: u64,
}

impl CallbackStatus {
    pub(super) fn of(callback: &Callback) -> Self {
        let text = callback.status.as_deref().unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    pub(super) fn text(&self) -> String {
        json::to_string(self)
    }

    /// Gives whether that is worth writing down.
    pub(super) fn note_success(&mut self, now: Millis) -> bool {
        let is_recent = |at| (0..SUCCESS_INTERVAL).contains(&(now - at));
        if self.failing_since.take().is_none() && self.delivered_at.is_some_and(is_recent) {
            return false;
        }
        self.delivered_at = Some(now);
        true
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CallbackFailure {
    /// This is all that a client is told, so that it cannot read other servers through the host.
    pub(crate) category: Category,
    /// The cause in words, for the operator. It has nothing of the answer but its status.
    pub message: String,
}

/// The kinds of failure that MCP Events names.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Category {
    ConnectionRefused,
    Timeout,
    TlsError,
    #[serde(rename = "http_4xx")]
    Http4xx,
    #[serde(rename = "http_5xx")]
    Http5xx,
    ChallengeFailed,
}

impl CallbackFailure {
    pub(super) fn of_answer(answer: &PostAnswer) -> Self {
        let status = answer.status;
        let consequence = match status.as_u16() {
            300..400 => ", and redirects are not followed",
            410 => ", so delivery is paused",
            413 => ", so that event was skipped",
            _ => "",
        };
        Self {
            category: if status.is_server_error() {
                Category::Http5xx
            } else {
                Category::Http4xx
            },
            message: format!("The receiver answered {}{consequence}", status.as_u16()),
        }
    }

    pub(super) fn of_error(error: &Error) -> Self {
        let category = match error {
            Error::Network { fault, .. } => match fault {
                NetworkFault::ConnectTimeout | NetworkFault::ReadTimeout => Category::Timeout,
                NetworkFault::Certificate | NetworkFault::Tls => Category::TlsError,
                _ => Category::ConnectionRefused,
            },
            _ => Category::ConnectionRefused,
        };
        Self {
            category,
            message: format!("{:.400}", error.to_string()),
        }
    }
}
