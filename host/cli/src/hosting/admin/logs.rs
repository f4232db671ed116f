//! `vivarium logs`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use vivarium_control::{LogLine, LogPage, Tail};
use vivarium_protocol::Printable;

use super::client::{Connection, QualifiedName};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// The deployment
    #[arg(value_name = "TENANT/NAME")]
    place: QualifiedName,
    /// Go on printing lines as they come
    #[arg(long, short)]
    follow: bool,
    /// Only this caller's lines, where the deployment keeps its callers apart
    #[arg(long, value_name = "IDENTITY")]
    caller: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        place,
        follow,
        caller,
        connection,
    } = args;
    let client = connection.client()?;
    let mut tail = Tail {
        caller,
        ..Tail::default()
    };
    loop {
        let page: LogPage = client
            .find(&format!("{}/logs", place.path()), &tail)
            .await?;
        if page.missed {
            show::note("note: lines came faster than they were read, and some are missing here");
        }
        let line = |line| {
            if connection.json {
                show::json_line(&json!(line).to_string())
            } else {
                text(line)
            }
        };
        if !show::print(&page.lines.iter().map(line).collect::<String>()).await? || !follow {
            return Ok(ExitCode::SUCCESS);
        }
        tail.after = Some(page.next);
        tail.wait = true;
    }
}

fn text(line: &LogLine) -> String {
    let LogLine {
        at,
        level,
        caller,
        text,
        ..
    } = line;
    let caller = caller
        .as_ref()
        .map(|caller| format!("({caller}) "))
        .unwrap_or_default();
    format!(
        "{}\n",
        Printable::line(&format!("{at} {level:<7} {caller}{text}"))
    )
}
