//! `vivarium call`: calls one tool or method, and prints its result.

use std::{
    io::{self, Read as _},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::Value;
use vivarium_agent::{Agent, Error, Progress, ToolResult};
use vivarium_protocol::{Printable, json::Object};

use super::{
    content::{self, SaveFlags},
    infer::InferFlags,
    method,
    target::Target,
};
use crate::show;

const MAX_STDIN_BYTES: u64 = 64 << 20;
const EXAMPLE: &str = r#"Give one object, quoted for the shell:  '{"path": "README.md"}'"#;

#[derive(clap::Args)]
// The target's `-- ARGS` comes after TOOL and JSON.
#[command(mut_args(|arg| if arg.is_last_set() { arg.index(4) } else { arg }))]
pub struct Args {
    /// The tool's name, or a method such as channels/list
    #[arg(index = 2)]
    tool: String,
    /// Its arguments, as a JSON object; `-` reads them from stdin
    #[arg(index = 3, value_name = "JSON")]
    arguments: Option<String>,
    /// Print the result as the server sent it, on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    saving: SaveFlags,
    #[command(flatten)]
    inferring: InferFlags,
    /// Keep the session open this long after the result, and then until --infer has answered
    #[arg(long, value_name = "SECONDS")]
    stay: Option<u32>,
    // The target comes last, since its headings in the help hold for whatever follows.
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let arguments = match args.arguments.as_deref() {
        None => Object::new(),
        Some("-") => parse(&stdin()?)?,
        Some(text) => parse(text)?,
    };
    args.saving.prepare()?;
    let work = async |agent: &Agent| {
        let status = if args.tool.contains('/') {
            method::call(agent, &args.tool, arguments, args.json, &args.saving).await?
        } else {
            call(agent, &args, arguments).await?
        };
        if let Some(seconds) = args.stay {
            stay(agent, Duration::from_secs(seconds.into())).await?;
        }
        Ok(status)
    };
    args.target
        .connect_with(args.inferring.model())
        .await?
        .run(work)
        .await
}

async fn stay(agent: &Agent, time: Duration) -> Result<()> {
    if let Ok(why) = tokio::time::timeout(time, agent.ended()).await {
        return Err(why.into());
    }
    agent.finish_inferences().await;
    Ok(())
}

fn stdin() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_STDIN_BYTES + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the arguments from stdin")?;
    ensure!(
        bytes.len() as u64 <= MAX_STDIN_BYTES,
        "the arguments are larger than {} MiB",
        MAX_STDIN_BYTES >> 20
    );
    match vivarium_protocol::text::decode(&bytes) {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => bail!("the arguments on stdin are not UTF-8"),
    }
}

fn parse(text: &str) -> Result<Object> {
    match vivarium_protocol::json::read_exactly(vivarium_protocol::text::without_bom(text)) {
        Ok(Value::Object(arguments)) => Ok(arguments),
        Ok(_) => bail!("the arguments are not a JSON object\n  {EXAMPLE}"),
        Err(error) => bail!("the arguments are not valid JSON: {error}\n  {EXAMPLE}"),
    }
}

async fn call(agent: &Agent, args: &Args, arguments: Object) -> Result<ExitCode> {
    let result = match agent.call_tool(&args.tool, arguments, progress).await {
        Ok(result) => result,
        Err(error) => return Err(explain(agent, &args.tool, error).await),
    };
    let shown = if args.json {
        show::json_line(result.raw.get())
    } else if result.is_error {
        String::new()
    } else {
        readable(&result)
    };
    show::print(&shown).await?;
    if let Some(state) = &result.state {
        show::note(Printable::line(&checkpoint(state)));
    }
    if !args.json {
        args.saving.hint(&result.content);
    }
    let saved = args.saving.save(agent.references(), &result.content).await;
    if args.json {
        for line in saved.iter().flatten() {
            show::note(line);
        }
    } else if !saved.is_empty() {
        let start = if shown.is_empty() || shown.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        show::print(
            &saved
                .iter()
                .flatten()
                .fold(start.to_owned(), |text, line| text + line + "\n"),
        )
        .await?;
    }
    if result.is_error {
        let tool = Printable::line(&args.tool);
        let message = content::joined(&result.content);
        let failure = || anyhow!("{tool} failed: {}", Printable::block(message.trim_end()));
        return Err(unknown_tool(agent, &args.tool)
            .await
            .unwrap_or_else(failure));
    }
    Ok(if saved.contains(&None) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn readable(result: &ToolResult) -> String {
    match &result.structured {
        Some(structured) if result.content.pieces.is_empty() => {
            show::json_line(&structured.to_string())
        }
        _ => content::for_stdout(&result.content),
    }
}

fn checkpoint(state: &Value) -> String {
    let parent = state["parent"]
        .as_str()
        .map(|parent| format!(" (parent {parent})"))
        .unwrap_or_default();
    format!(
        "checkpoint: {}{parent}",
        state["checkpoint"].as_str().unwrap_or("none")
    )
}

/// Shows a call's progress, in at most one line a second.
fn progress(step: Progress) {
    static SHOWN: std::sync::Mutex<Option<std::time::Instant>> = std::sync::Mutex::new(None);
    let Ok(mut shown) = SHOWN.lock() else { return };
    if shown.is_some_and(|shown| shown.elapsed().as_secs() == 0) {
        return;
    }
    *shown = Some(std::time::Instant::now());
    let total = step
        .total
        .map(|total| format!("/{total}"))
        .unwrap_or_default();
    show::note(format_args!(
        "[{}{total}] {}",
        step.progress,
        Printable::line(&step.message.unwrap_or_default())
    ));
}

async fn explain(agent: &Agent, tool: &str, error: Error) -> anyhow::Error {
    match error {
        Error::Rpc(_) => unknown_tool(agent, tool)
            .await
            .unwrap_or_else(|| error.into()),
        Error::NotGranted(tools) if agent.grant().advertised().has(tools) => {
            anyhow!("{error}\n  Name it in --grant, and not in --deny.")
        }
        Error::NotGranted(_) => anyhow!("the server offers no tools"),
        Error::Timeout { .. } => anyhow!("{error}\n  To wait longer:  --timeout SECONDS"),
        other => other.into(),
    }
}

/// The error for a tool that the server lacks. Servers word that in many ways, so their list
/// decides.
async fn unknown_tool(agent: &Agent, tool: &str) -> Option<anyhow::Error> {
    let tools = agent.list_tools().await.ok()?;
    let names: Vec<&str> = tools
        .iter()
        .filter_map(|tool| tool["name"].as_str())
        .collect();
    let known = if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    };
    let name = Printable::line(tool);
    let known = Printable::line(&known);
    (!names.contains(&tool))
        .then(|| anyhow!("unknown tool `{name}`\n  The tools under this grant are: {known}"))
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches as _};

    use super::*;

    #[test]
    fn the_plugins_arguments_follow_the_tool_and_its_json() {
        let words = ["call", "p.wasm", "echo", "{}", "--", "-v"];
        let args = Args::from_arg_matches(
            &Args::augment_args(Command::new("call")).get_matches_from(words),
        )
        .unwrap();
        assert_eq!(args.target.plugin_file(), Some("p.wasm".as_ref()));
        assert_eq!(
            (
                &*args.tool,
                args.arguments.as_deref(),
                args.target.flags.is_empty()
            ),
            ("echo", Some("{}"), false)
        );
    }

    #[test]
    fn arguments_are_one_object_however_the_file_was_saved() {
        assert_eq!(parse("\u{feff}\r\n{\"a\": 1}\r\n").unwrap()["a"], 1);
        assert!(
            parse("[1]")
                .unwrap_err()
                .to_string()
                .contains("not a JSON object")
        );
        assert!(
            parse("{a: 1}")
                .unwrap_err()
                .to_string()
                .contains("line 1 column 2")
        );
    }
}
