//! `--infer COMMAND`: a shell command stands in for a model.

use std::{io, process::Stdio, sync::Arc};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    process::{Child, ChildStdout, Command},
};
use vivarium_agent::{Chunks, Completion, FinishReason, Model, Prompt, Usage};
use vivarium_protocol::Printable;

use super::content;
use crate::show;

const MODEL_ID: &str = "vivarium-cli";
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct InferFlags {
    /// Grant inference, and answer it with this shell command: the prompt is its stdin, the answer
    /// its stdout
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    infer: Option<String>,
}

impl InferFlags {
    pub fn model(&self) -> Option<Model> {
        let command: Arc<str> = self.infer.as_deref()?.into();
        Some(Model::new(model_info(), move |prompt, chunks| {
            answer(command.clone(), prompt, chunks)
        }))
    }
}

/// What a server is told about the model. It leaves out the command, which may hold a key.
pub fn model_info() -> Value {
    json!({"id": MODEL_ID, "vendor": "vivarium", "capabilities": []})
}

async fn answer(command: Arc<str>, prompt: Prompt, chunks: Chunks) -> Result<Completion, String> {
    let set = Printable::line(&prompt.feature_set);
    match complete(&command, &prompt, chunks).await {
        Ok(content) => {
            show::note(format_args!(
                "note: answered an inference for {set} with {} bytes",
                content.len()
            ));
            let usage = Usage::default();
            Ok(Completion {
                content,
                model: MODEL_ID.into(),
                finish_reason: FinishReason::EndTurn,
                usage,
            })
        }
        Err(error) => {
            show::note(format_args!(
                "error: the --infer command failed for {set}: {error}"
            ));
            Err(format!("The model failed: {error}"))
        }
    }
}

async fn complete(command: &str, prompt: &Prompt, chunks: Chunks) -> io::Result<String> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0);
    shell
        .env_remove("VIVARIUM_TOKEN")
        .env("VIVARIUM_FEATURE_SET", &prompt.feature_set);
    shell.envs(
        prompt
            .preferences
            .max_tokens
            .map(|count| ("VIVARIUM_MAX_TOKENS", count.to_string())),
    );
    shell.envs(
        prompt
            .preferences
            .temperature
            .map(|value| ("VIVARIUM_TEMPERATURE", value.to_string())),
    );
    let mut job = Job(shell.spawn()?);
    let (mut stdin, stdout) = job
        .0
        .stdin
        .take()
        .zip(job.0.stdout.take())
        .expect("both are piped");
    let feed = async move {
        // A command need not read its prompt.
        let _ = stdin.write_all(text(prompt).as_bytes()).await;
        Ok(())
    };
    let ((), content) = tokio::try_join!(feed, relay(stdout, chunks))?;
    let status = job.0.wait().await?;
    if status.success() {
        Ok(content)
    } else {
        Err(io::Error::other(status.to_string()))
    }
}

/// The prompt as the command reads it. A lone message from the user is given as it is. Otherwise
/// each starts with its role.
fn text(prompt: &Prompt) -> String {
    match &prompt.messages[..] {
        [(role, content)] if role == "user" => content::joined(content),
        messages => {
            let turns = messages
                .iter()
                .map(|(role, content)| format!("{role}: {}\n", content::joined(content)));
            turns.collect::<Vec<_>>().join("\n")
        }
    }
}

async fn relay(mut stdout: ChildStdout, mut chunks: Chunks) -> io::Result<String> {
    let not_text = || io::Error::other("its output is not UTF-8");
    let mut content = String::new();
    let mut unsent = Vec::with_capacity(16 << 10);
    while stdout.read_buf(&mut unsent).await? > 0 {
        // A read may end within a character, whose start then waits for the next.
        let whole = unsent
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        if unsent.len() - whole.len() >= 4 {
            return Err(not_text());
        }
        if content.len() + whole.len() > MAX_ANSWER_BYTES {
            return Err(io::Error::other(format!(
                "its output is over {} MiB",
                MAX_ANSWER_BYTES >> 20
            )));
        }
        content += whole;
        chunks.send(whole).await;
        unsent.drain(..whole.len());
    }
    if unsent.is_empty() {
        Ok(content)
    } else {
        Err(not_text())
    }
}

/// A shell in its own process group. Dropped while it runs, it takes its children with it.
pub(super) struct Job(pub Child);

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(group) = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
