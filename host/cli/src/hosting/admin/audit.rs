//! `vivarium audit`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use vivarium_control::{AuditPage, AuditQuery, AuditView, MAX_AUDIT_PAGE};

use vivarium_protocol::Printable;
use vivarium_store::Store;

use super::client::{Client, Connection, split_scope};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// Whose entries to print [default: all that the token may see]
    #[arg(value_name = "TENANT[/NAME]")]
    place: Option<String>,
    /// Only this action, such as call.tool, grant, denial or token.create
    #[arg(long)]
    action: Option<String>,
    /// Only what this identity did
    #[arg(long, value_name = "IDENTITY")]
    actor: Option<String>,
    /// From this time on: 2030-01-31T09:00:00Z, 2030-01-31 or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many entries to print, newest first
    #[arg(long, short = 'n', value_name = "COUNT", default_value = "100")]
    limit: std::num::NonZeroUsize,
    /// Print every entry
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Read this data folder in place of asking a host, as for what `vivarium run` has logged
    #[arg(long, value_name = "DIR", num_args = 0..=1)]
    data: Option<Option<PathBuf>>,
    #[command(flatten)]
    connection: Connection,
}

enum Source {
    Host(Box<Client>),
    Folder(Store),
}

impl Source {
    async fn page(&self, query: &AuditQuery) -> Result<AuditPage> {
        match self {
            Self::Folder(store) => Ok(query.read(store).await?),
            Self::Host(client) => {
                let path = query
                    .tenant
                    .as_ref()
                    .map_or("audit".into(), |tenant| format!("tenants/{tenant}/audit"));
                client.find(&path, query).await
            }
        }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        place,
        action,
        actor,
        since,
        until,
        limit,
        all,
        data,
        connection,
    } = args;
    let (tenant, deployment) = split_scope(place.as_deref())?;
    let mut query = AuditQuery {
        tenant: tenant.map(|name| name.to_string()),
        deployment: deployment.map(|name| name.to_string()),
        action,
        actor,
        since,
        until,
        ..AuditQuery::default()
    };
    let source = match data {
        Some(data) => {
            let data = vivarium_server::paths::data_folder(data)?;
            ensure!(
                Store::exists_in(&data),
                "no host has kept its data in {}",
                data.display()
            );
            Source::Folder(Store::open(&data)?)
        }
        None => Source::Host(connection.client()?.into()),
    };
    if let (Source::Host(client), None) = (&source, &query.tenant) {
        query.tenant = client.get::<Value>("me").await?["tenant"]
            .as_str()
            .map(String::from);
    }
    let mut left = if all { usize::MAX } else { limit.get() };
    loop {
        query.limit = Some(left.min(MAX_AUDIT_PAGE));
        let AuditPage { entries, next } = source.page(&query).await?;
        let line = |entry| {
            if connection.json {
                show::json_line(&json!(entry).to_string())
            } else {
                text(entry)
            }
        };
        if !show::print(&entries.iter().map(line).collect::<String>()).await? || next.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
        left = left.saturating_sub(entries.len());
        query.before = next;
        if left == 0 {
            show::note("note: there are older entries; to see them, add --limit COUNT or --all");
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn text(entry: &AuditView) -> String {
    let AuditView {
        at,
        tenant,
        deployment,
        actor,
        action,
        subject,
        detail,
        micros,
    } = entry;
    let place = match (&**tenant, &**deployment) {
        ("", _) => "-".into(),
        (tenant, "") => tenant.into(),
        (tenant, deployment) => format!("{tenant}/{deployment}"),
    };
    let took = micros
        .map(|micros| format!("{:.1?}", Duration::from_micros(micros)))
        .unwrap_or_default();
    let line = format!("{at}  {place:<20}  {actor:<16}  {action:<17}  {subject}  {detail}  {took}");
    format!("{}\n", Printable::line(line.trim_end()))
}
