//! Each kind of result, and what a tool can say while it runs.

use std::{thread::sleep, time::Duration};

use vivarium_sdk::{
    Content, Error, Result,
    call::{self, Level},
    resources::Contents,
    serde_json::json,
    tool,
};

use crate::PIXEL;

const STEP: Duration = Duration::from_millis(50);

/// Returns text.
#[tool]
fn test_simple_text() -> &'static str {
    "This is a simple text response for testing."
}

/// Returns an image.
#[tool]
fn test_image_content() -> Content {
    Content::image(PIXEL, "image/png")
}

/// Returns a sound.
#[tool]
fn test_audio_content() -> Content {
    Content::audio(include_bytes!("silence.wav"), "audio/wav")
}

/// Returns an embedded resource.
#[tool]
fn test_embedded_resource() -> Content {
    let contents = Contents::text("This is an embedded resource content.").mime_type("text/plain");
    Content::resource("test://embedded-resource", contents)
}

/// Returns text, an image and an embedded resource.
#[tool]
fn test_multiple_content_types() -> Vec<Content> {
    let contents = Contents::text(json!({"test": "data", "value": 123}).to_string())
        .mime_type("application/json");
    vec![
        Content::text("Multiple content types test:"),
        Content::image(PIXEL, "image/png"),
        Content::resource("test://mixed-content-resource", contents),
    ]
}

/// Fails.
#[tool]
fn test_error_handling() -> Result<()> {
    Err(Error::other(
        "This tool intentionally returns an error for testing",
    ))
}

/// Reports its progress three times.
#[tool]
fn test_tool_with_progress() -> &'static str {
    for done in [0.0, 50.0, 100.0] {
        call::progress(done, Some(100.0), None);
        sleep(STEP);
    }
    "Reached 100"
}

/// Logs three messages.
#[tool]
fn test_tool_with_logging() -> &'static str {
    for message in [
        "Tool execution started",
        "Tool processing data",
        "Tool execution completed",
    ] {
        call::log(Level::Info, message);
        sleep(STEP);
    }
    "Logged three messages"
}

/// Logs one message.
#[tool]
fn test_logging_tool() -> &'static str {
    call::log(Level::Info, "Only for an agent that asked");
    "Logged one message"
}

/// Answers after a pause, in which a client may lose its connection.
#[tool]
fn test_reconnection() -> &'static str {
    sleep(2 * STEP);
    "Still here"
}
