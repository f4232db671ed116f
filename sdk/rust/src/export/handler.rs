//! Entry points other than tools.

use serde::de::DeserializeOwned;

use crate::{
    Error, Result, channels,
    exports::describe::{self, HandlerKind},
    hooks, http, inference, requests, sockets, timers,
};

pub struct Handler {
    pub name: &'static str,
    pub feature: Option<&'static str>,
    pub run: Run,
}

inventory::collect!(Handler);

/// The author's function, behind all the arguments that its kind offers. The attribute calls `take` on those
/// that the function wants.
#[derive(Clone, Copy)]
pub enum Run {
    Start(fn() -> Result<()>),
    Timer(fn(Payload, Given<timers::Fired>) -> Result<()>),
    Webhook(fn(Given<http::Request>) -> Result<http::Response>),
    Response(fn(Given<requests::Answer>, Payload) -> Result<()>),
    Socket(fn(Given<sockets::Activity>) -> Result<()>),
    BeforeInference(fn(Given<hooks::Turn>) -> Result<Vec<hooks::Injection>>),
    Lifecycle(fn(Given<hooks::LifecycleEvent>) -> Result<()>),
    Inference(fn(Given<inference::Answer>, Payload) -> Result<()>),
    InferenceChunk(fn(Given<inference::Chunk>, Payload) -> Result<()>),
    Channel(fn() -> Result<&'static dyn channels::Handler>),
    ResourceList(fn(Given<Option<String>>) -> Result<crate::resources::Page>),
    Completion(fn(Given<crate::prompts::Typing>) -> Result<Vec<String>>),
}

impl Handler {
    fn kind(&self) -> HandlerKind {
        match self.run {
            Run::Start(_) => HandlerKind::Start,
            Run::Timer(_) => HandlerKind::Timer,
            Run::Webhook(_) => HandlerKind::Webhook,
            Run::Response(_) => HandlerKind::Response,
            Run::Socket(_) => HandlerKind::Socket,
            Run::BeforeInference(_) => HandlerKind::BeforeInference,
            Run::Lifecycle(_) => HandlerKind::Lifecycle,
            Run::Inference(_) => HandlerKind::Inference,
            Run::InferenceChunk(_) => HandlerKind::InferenceChunk,
            Run::Channel(_) => HandlerKind::Channel,
            Run::ResourceList(_) => HandlerKind::ResourceList,
            Run::Completion(_) => HandlerKind::Completion,
        }
    }

    pub(super) fn describe(&self) -> describe::Handler {
        describe::Handler {
            kind: self.kind(),
            name: self.name.into(),
            feature_set: self.feature.map(Into::into),
        }
    }
}

/// Calls the handler that has this variant of [`Run`] and this name.
macro_rules! dispatch {
    ($variant:ident, $name:expr $(, $argument:expr)*) => {
        ::inventory::iter::<$crate::export::handler::Handler>()
            .find_map(|handler| match handler.run {
                $crate::export::handler::Run::$variant(run) if handler.name == $name => Some(run),
                _ => None,
            })
            .ok_or_else(|| $crate::Error::not_found(format!("no {} handler is named {:?}", stringify!($variant), $name)))
            .and_then(|run| run($($argument),*))
            .map_err($crate::Error::into_host)
    };
}
pub(super) use dispatch;

/// The name of the `wanted` handler, or else of the only one of its kind.
pub(crate) fn choose(kind: &HandlerKind, wanted: Option<&str>) -> Result<&'static str> {
    let mut names: Vec<_> = inventory::iter::<Handler>()
        .filter(|handler| handler.kind() == *kind)
        .map(|handler| handler.name)
        .collect();
    names.sort_unstable();
    let found = match (wanted, names.as_slice()) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(wanted), _) => names.iter().find(|name| **name == wanted),
    };
    found.copied().ok_or_else(|| {
        let attribute = format!(
            "#[on_{}]",
            format!("{kind:?}")
                .trim_start_matches("HandlerKind::")
                .to_lowercase()
        );
        Error::invalid(match wanted {
            _ if names.is_empty() => format!("the plugin has no {attribute} function"),
            Some(wanted) => format!(
                "no {attribute} function is named {wanted:?}; there are: {}",
                names.join(", ")
            ),
            None => format!(
                "choose an {attribute} function with `.handler(NAME)`; there are: {}",
                names.join(", ")
            ),
        })
    })
}

/// An argument that the handler takes as it is.
pub struct Given<T>(pub(super) T);

impl<T> Given<T> {
    pub fn take(self) -> Result<T> {
        Ok(self.0)
    }
}

/// JSON that the handler takes as a type of its own.
pub struct Payload(pub(super) String);

impl Payload {
    pub fn take<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_str(&self.0).map_err(|error| {
            Error::invalid(format!(
                "the payload does not fit the handler's parameter: {error}"
            ))
        })
    }
}

/// What a handler may return where the host wants a `T`.
#[diagnostic::on_unimplemented(
    message = "this handler cannot return `{Self}`",
    note = "return `{T}`, `()`, or a `Result` of one"
)]
pub trait Outcome<T> {
    fn into_result(self) -> Result<T>;
}

impl Outcome<()> for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome<http::Response> for () {
    fn into_result(self) -> Result<http::Response> {
        Ok(http::Response::new(204))
    }
}

impl Outcome<Self> for http::Response {
    fn into_result(self) -> Result<Self> {
        Ok(self)
    }
}

impl<T, U: Outcome<T>, E: Into<Error>> Outcome<T> for Result<U, E> {
    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)?.into_result()
    }
}
