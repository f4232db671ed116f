//! `vivarium list`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::{Value, json};
use vivarium_protocol::Printable;

use super::{
    entries::{Entry, EntryOwner},
    record::DataFolder,
    review,
};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// The data folder that `add` was given
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut reports = Vec::new();
    let mut texts = Vec::new();
    for folder in DataFolder::open(args.data)?.plugins()? {
        let Some(record) = folder.read()? else {
            continue;
        };
        let mut lines = vec![format!("From {}", review::origin(&record))];
        lines.extend(
            review::given(&record)
                .iter()
                .map(|given| format!("Gets {given}")),
        );
        let mut clients = Vec::new();
        for (&client, file) in &record.clients {
            let entry = match Entry::open(client, file, &folder.name)
                .map(|entry| entry.owner(&folder.path))
            {
                Ok(EntryOwner::Us(args)) if args == json!(record.args) => "present",
                Ok(EntryOwner::Us(_)) => "edited",
                Ok(_) => "gone",
                Err(_) => "unreadable",
            };
            let remark = if entry == "present" {
                String::new()
            } else {
                format!(" (entry {entry})")
            };
            lines.push(format!("In {client}: {}{remark}", file.display()));
            clients.push(json!({"client": client, "file": file, "entry": entry}));
        }
        let lines: String = lines
            .iter()
            .map(|line| format!("\n  {}", Printable::line(line)))
            .collect();
        texts.push(format!(
            "{} {}{lines}",
            folder.name,
            Printable::line(&record.version)
        ));
        reports.push(json!({
            "name": folder.name,
            "version": record.version,
            "source": review::origin(&record),
            "signed": !record.trusted_keys.is_empty(),
            "flags": record.flags,
            "secrets": record.secrets,
            "clients": clients,
        }));
    }
    if args.json {
        show::print_line(&show::pretty_json(&Value::Array(reports)));
    } else if texts.is_empty() {
        show::note("Nothing has been added. To add a plugin:  vivarium add PLUGIN --client CLIENT");
    } else {
        show::print_line(&texts.join("\n\n"));
    }
    Ok(ExitCode::SUCCESS)
}
