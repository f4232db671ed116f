//! `watch --exec COMMAND`: a shell command takes each event.

use std::{io, process::Stdio, time::Duration};

use tokio::{
    io::AsyncWriteExt as _,
    process::Command,
    time::{sleep, timeout},
};
use vivarium_agent::Arrival;

use super::{content, infer::Job};
use crate::show;

/// The pause after a failure, which doubles with each.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A system refuses to start a command whose variables are too long, and would do so for ever.
const MAX_VARIABLE_BYTES: usize = 16 << 10;

/// Runs the command for an event or a message, for as long as it fails. What a server wrote reaches
/// it only as `input` and in variables, so the shell never reads that as code.
pub async fn until_it_succeeds(
    command: &str,
    arrival: &Arrival,
    saved: &[Option<String>],
    input: &str,
    patience: Duration,
) {
    let Some(mut shell) = shell_for(arrival, saved) else {
        return;
    };
    shell.args(["-c", command]);
    let mut pause = FIRST_PAUSE;
    for attempt in 1_u64.. {
        shell.env("VIVARIUM_ATTEMPT", attempt.to_string());
        let why = match timeout(patience, run(&mut shell, input)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it ran for longer than --timeout, {patience:?}"),
        };
        show::note(format_args!(
            "error: the --exec command failed ({why}); trying again in {pause:?}"
        ));
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Gives None for an arrival that is only news of the server's channels or manifest.
fn shell_for(arrival: &Arrival, saved: &[Option<String>]) -> Option<Command> {
    let (id, time, tags, view, feature_set, message) = match arrival {
        Arrival::Event(it) => (
            &it.id,
            &it.timestamp,
            &it.tags,
            &it.content,
            &*it.feature_set,
            None,
        ),
        Arrival::Message(it) => (
            &it.message_id,
            &it.timestamp,
            &it.tags,
            &it.content,
            "",
            Some(it),
        ),
        Arrival::Channels(_) | Arrival::Manifest(_) => return None,
    };
    let mut text = vec![content::joined(view)];
    text.extend(saved.iter().flatten().cloned());
    let variables = [
        ("VIVARIUM_EVENT_ID", id.as_str()),
        ("VIVARIUM_EVENT_TIME", time),
        ("VIVARIUM_EVENT_TAGS", &tags.join(" ")),
        ("VIVARIUM_EVENT_TEXT", &text.join("\n")),
        ("VIVARIUM_FEATURE_SET", feature_set),
        (
            "VIVARIUM_CHANNEL_ID",
            message.map_or("", |it| &it.channel_id),
        ),
        ("VIVARIUM_AUTHOR", message.map_or("", |it| &it.author)),
    ];
    let mut shell = Command::new("sh");
    shell.stdin(Stdio::piped()).process_group(0);
    shell.env_remove("VIVARIUM_TOKEN");
    for (name, value) in variables {
        let start = &value[..value.floor_char_boundary(MAX_VARIABLE_BYTES)];
        shell.env(name, start.replace('\0', ""));
    }
    Some(shell)
}

async fn run(shell: &mut Command, input: &str) -> io::Result<()> {
    let mut job = Job(shell.spawn()?);
    let mut stdin = job.0.stdin.take().expect("it is piped");
    let feed = async move {
        // A command need not read its input.
        let _ = stdin.write_all(input.as_bytes()).await;
    };
    let status = tokio::select! {
        status = job.0.wait() => status?,
        () = feed => job.0.wait().await?,
    };
    if status.success() {
        Ok(())
    } else {
        Err(io::Error::other(status.to_string()))
    }
}
