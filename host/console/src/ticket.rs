//! What a browser keeps of a sign-in.
//!
//! Browsers send a cookie to every port of a host. So ours is sealed, which makes it useless as a
//! token, and a form needs a key as well, which the script keeps in storage that only this origin
//! reads.

use axum::http::{HeaderName, header};
use cookie::{Cookie, SameSite, time::Duration};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use vivarium_runtime::random_id;

use crate::{
    HOME,
    answer::{Answer, Problem},
    visitor::ConsoleRequest,
};

const PURPOSE: &str = "the console";
const LIFE: Duration = Duration::hours(12);
/// A ticket is split over two cookies, since one holds 4 KB, and a provider's token may be as long
/// before it is sealed.
const PARTS: [&str; 2] = ["a", "b"];
const PART_BYTES: usize = 3800;

pub type SetCookie = (HeaderName, String);

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub token: String,
    pub key: String,
    ends: i64,
}

impl ConsoleRequest {
    pub fn ticket(&self) -> Option<Ticket> {
        let sealed: String = PARTS
            .into_iter()
            .filter_map(|part| self.cookie(part))
            .collect();
        let ticket: Ticket =
            serde_json::from_str(&self.shared.control.keys.open_ticket(PURPOSE, &sealed)?).ok()?;
        (Timestamp::now().as_second() < ticket.ends).then_some(ticket)
    }

    /// Seals a token for the browser, and returns the forms' key and the cookies to set.
    pub fn issue_ticket(&self, token: String) -> Answer<(String, [SetCookie; 2])> {
        let ticket = Ticket {
            token,
            key: random_id(),
            ends: Timestamp::now().as_second() + LIFE.whole_seconds(),
        };
        let sealed = self
            .shared
            .control
            .keys
            .seal_ticket(PURPOSE, &serde_json::json!(ticket).to_string())?;
        let (first, second) = sealed.split_at(sealed.len().min(PART_BYTES));
        if second.len() > PART_BYTES {
            return Err(Problem::invalid(
                "that token is too long for a browser to keep",
            ));
        }
        let set = |part, value| self.set_cookie(part, value, SameSite::Strict, LIFE);
        Ok((ticket.key, [set(PARTS[0], first), set(PARTS[1], second)]))
    }

    pub fn drop_ticket(&self) -> [SetCookie; 2] {
        PARTS.map(|part| self.set_cookie(part, "", SameSite::Strict, LIFE))
    }

    pub fn cookie(&self, purpose: &str) -> Option<String> {
        let name = self.cookie_name(purpose);
        let headers = self.headers.get_all(header::COOKIE).iter();
        let texts = headers.map(|value| String::from_utf8_lossy(value.as_bytes()));
        let mut cookies = texts.flat_map(Cookie::split_parse).flatten();
        cookies
            .find(|cookie| cookie.name() == name)
            .map(|cookie| cookie.value().into())
    }

    /// The header that sets a cookie, or with an empty value deletes it.
    pub fn set_cookie(
        &self,
        purpose: &str,
        value: &str,
        same_site: SameSite,
        life: Duration,
    ) -> SetCookie {
        let cookie = Cookie::build((self.cookie_name(purpose), value))
            .path(HOME)
            .http_only(true)
            .same_site(same_site);
        let life = if value.is_empty() {
            Duration::ZERO
        } else {
            life
        };
        (
            header::SET_COOKIE,
            cookie.secure(self.is_secure()).max_age(life).to_string(),
        )
    }

    fn is_secure(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// A cookie's name has the port in it, so that two hosts on one machine do not sign each
    /// other's visitors out.
    fn cookie_name(&self, purpose: &str) -> String {
        let port = url::Url::parse(&self.origin)
            .ok()
            .and_then(|url| url.port_or_known_default())
            .unwrap_or_default();
        format!(
            "{}vivarium-{port}-{purpose}",
            if self.is_secure() { "__Secure-" } else { "" }
        )
    }
}
