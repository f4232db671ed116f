//! What a handler gives back, and the headers that every answer carries.

use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, Method, StatusCode},
    middleware,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use serde_json::json;
use vivarium_control::Error;
use vivarium_gateway::Failure;
use vivarium_policy::invisible::reveal;

use crate::{HOME, layout, widgets::shown};

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers would send our own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub type Answer<T = Markup> = Result<T, Problem>;

/// A failure to show. [`finish`] makes it a page, or a message for the form that was sent.
#[derive(Clone)]
pub struct Problem {
    status: StatusCode,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The message, with a capital letter.
    fn sentence(&self) -> String {
        let mut letters = self.message.chars();
        letters
            .next()
            .into_iter()
            .flat_map(char::to_uppercase)
            .chain(letters)
            .collect()
    }
}

impl From<Failure> for Problem {
    fn from(Failure { status, message }: Failure) -> Self {
        Self { status, message }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Changed(what) => Self::new(
                StatusCode::PRECONDITION_FAILED,
                format!("{what} has changed since this page was loaded, so nothing was done."),
            ),
            error => Failure::from(error).into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// What the script does once a form has been taken.
pub enum Next {
    /// Opens the address, and says there what was done.
    Go(String, String),
    /// Puts this in the form's `<output>`.
    Show(Markup),
    /// Keeps this in view until it is dismissed, and brings the page's live parts up to date.
    Pin(Markup),
    /// Brings the page's live parts up to date, and says what was done.
    Stay(String),
}

impl IntoResponse for Next {
    fn into_response(self) -> Response {
        match self {
            Self::Go(address, notice) => {
                Json(json!({"go": address, "notice": reveal(&notice)})).into_response()
            }
            Self::Show(markup) => Json(json!({"html": markup.0})).into_response(),
            Self::Pin(markup) => Json(json!({"pin": markup.0})).into_response(),
            Self::Stay(notice) => Json(json!({"notice": reveal(&notice)})).into_response(),
        }
    }
}

pub async fn finish(request: Request, next: middleware::Next) -> Response {
    let is_form = request.method() == Method::POST;
    let mut response = next.run(request).await;
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        response = if is_form {
            let error = json!({"error": reveal(&problem.sentence())});
            (problem.status, Json(error)).into_response()
        } else {
            (problem.status, page(&problem)).into_response()
        };
    }
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

fn page(problem: &Problem) -> Markup {
    let title = problem.status.canonical_reason().unwrap_or("Error");
    layout::alone(
        title,
        html! { p { (shown(&problem.sentence())) } a.button href=(HOME) { "Back to the console" } },
    )
}
