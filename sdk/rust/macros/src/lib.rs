//! The attributes of `vivarium-sdk`. Each leaves its function callable and registers it with the SDK.
//!
//! `tool` expands `#[tool]`; `handler` expands every other attribute from a `Kind`.

mod channel;
mod function;
mod handler;
mod textual;
mod tool;

use handler::Kind;
use proc_macro::TokenStream;

/// Makes a function a tool. Its doc comment is the description, and its parameters are the input schema.
///
/// Options: `name`, `feature`, `title` and `class` take a string; `read_only`, `destructive`, `idempotent` and
/// `open_world` stand alone or take `true` or `false`; `input_schema` takes a JSON value to use in place of the
/// derived schema. A parameter may have a doc comment, `#[default(VALUE)]`, `#[header("Name")]`,
/// and the `#[serde(…)]` and `#[schemars(…)]` attributes of a struct's field.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    tool::expand(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Runs `fn()` each time that a host takes up the plugin's background work. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_start(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Start",
        offers: &[],
    }
    .expand(options, item)
}

/// Runs `fn()`, `fn(payload)` or `fn(payload, timers::Fired)` when a timer fires. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_timer(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Timer",
        offers: &["the payload", "timers::Fired"],
    }
    .expand(options, item)
}

/// Answers requests to `…/hook/NAME` with `fn(http::Request)`, which returns an `http::Response`, or `()` for 204.
/// Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_webhook(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Webhook",
        offers: &["http::Request"],
    }
    .expand(options, item)
}

/// Runs `fn(requests::Answer)` or `fn(requests::Answer, payload)` when a queued request ends.
/// Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_response(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Response",
        offers: &["requests::Answer", "the payload"],
    }
    .expand(options, item)
}

/// Runs `fn(sockets::Activity)` for the socket that has the handler's name. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_socket(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Socket",
        offers: &["sockets::Activity"],
    }
    .expand(options, item)
}

/// Runs `fn(hooks::Turn)` before each of the agent's inferences. It returns an `Injection`, an `Option` or `Vec` of
/// them, or `()`. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn before_inference(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "BeforeInference",
        offers: &["hooks::Turn"],
    }
    .expand(options, item)
}

/// Runs `fn(hooks::LifecycleEvent)` as each of the agent's inferences starts and ends. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_lifecycle(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Lifecycle",
        offers: &["hooks::LifecycleEvent"],
    }
    .expand(options, item)
}

/// Runs `fn(inference::Answer)` or `fn(inference::Answer, payload)` when a request for inference ends.
/// Options: `name`, and `feature`, which it needs.
#[proc_macro_attribute]
pub fn on_inference(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Inference",
        offers: &["inference::Answer", "the payload"],
    }
    .expand(options, item)
}

/// Runs `fn(inference::Chunk)` or `fn(inference::Chunk, payload)` as an answer streams in. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn on_inference_chunk(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "InferenceChunk",
        offers: &["inference::Chunk", "the payload"],
    }
    .expand(options, item)
}

/// Goes on `impl channels::Handler for UnitStruct`. Options: `feature`, and `name`, which is the channels' MCPL
/// `type` and by default the struct's name in lower case.
#[proc_macro_attribute]
pub fn on_channel(options: TokenStream, item: TokenStream) -> TokenStream {
    channel::expand(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Makes a function a prompt. Its parameters are the arguments: any `FromStr` type, optional in an `Option`, each
/// with a doc comment if you like. It returns a `String` or `Vec<prompts::Message>`. Options: `name`, `feature`, `title`.
#[proc_macro_attribute]
pub fn prompt(options: TokenStream, item: TokenStream) -> TokenStream {
    textual::prompt(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Makes a function the resource at `uri`. If that is a template, such as `"notes://{id}"`, the parameters are its
/// variables. Other options: `name`, `feature`, `title`, `mime_type`.
#[proc_macro_attribute]
pub fn resource(options: TokenStream, item: TokenStream) -> TokenStream {
    textual::resource(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Lists resources that come and go, with `fn() -> Vec<resources::Entry>` or
/// `fn(cursor: Option<String>) -> resources::Page`. Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn resource_list(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "ResourceList",
        offers: &["the cursor"],
    }
    .expand(options, item)
}

/// Suggests values with `fn(prompts::Typing) -> Vec<String>` for the prompt or template that `name` names.
/// Options: `name`, `feature`.
#[proc_macro_attribute]
pub fn complete(options: TokenStream, item: TokenStream) -> TokenStream {
    Kind {
        variant: "Completion",
        offers: &["prompts::Typing"],
    }
    .expand(options, item)
}
