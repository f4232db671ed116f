//! `vivarium usage`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use serde_json::json;
use vivarium_control::{QuotaView, UsageRow, show_bytes};
use vivarium_policy::Name;
use vivarium_protocol::Printable;

use super::{client::Connection, output::table};
use crate::banner;

#[derive(clap::Args)]
pub struct Args {
    /// Whose usage [default: every tenant's]
    #[arg(value_name = "TENANT[/NAME]")]
    whose: Option<String>,
    /// A time, a date, or an age such as 24h [default: 30 days before --until]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The first time to leave out
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The time that each row covers, in UTC
    #[arg(long, default_value = "day", value_parser = ["hour", "day", "month"])]
    step: String,
    /// Print CSV, for a spreadsheet or a billing system
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Show how much of each quota the tenant is using now
    #[arg(long, requires = "whose", conflicts_with_all = ["since", "until", "step", "csv"])]
    quotas: bool,
    #[command(flatten)]
    host: Connection,
}

pub async fn run(
    Args {
        whose,
        since,
        until,
        step,
        csv,
        quotas,
        host,
    }: Args,
) -> Result<ExitCode> {
    let client = host.client()?;
    let mut names = whose
        .iter()
        .flat_map(|whose| whose.splitn(2, '/'))
        .map(str::parse::<Name>);
    let (tenant, deployment) = (names.next().transpose()?, names.next().transpose()?);
    let base = tenant
        .map(|tenant| format!("tenants/{tenant}/"))
        .unwrap_or_default();
    if quotas {
        host.print(
            &client.get(&format!("{base}quotas")).await?,
            |quotas: &Vec<QuotaView>| {
                let counted = |quota: &QuotaView| {
                    if quota.per_host {
                        "on each host"
                    } else {
                        "across hosts"
                    }
                    .into()
                };
                table(
                    ["QUOTA", "IN USE", "COUNTED"],
                    quotas
                        .iter()
                        .map(|it| [it.name.clone(), it.shown.clone(), counted(it)]),
                )
            },
        );
        return Ok(ExitCode::SUCCESS);
    }
    let query = json!({"deployment": deployment, "since": since, "until": until, "step": step});
    let path = format!("{base}usage");
    if csv {
        let request = client.search(&path, &query).query(&[("format", "csv")]);
        let table = client
            .send(request)
            .await?
            .text()
            .await
            .context("cannot read the host's answer")?;
        banner::print(&Printable::block(table.trim_end()).to_string());
    } else {
        host.print(
            &client.find::<Vec<UsageRow>>(&path, &query).await?,
            |rows| text(rows),
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn text(rows: &[UsageRow]) -> String {
    let cells = |row: &UsageRow| {
        let place = [&*row.tenant, &row.deployment]
            .join("/")
            .trim_end_matches('/')
            .into();
        let [calls, errors, refused, events] =
            [row.calls, row.errors, row.refused, row.events].map(|it| it.to_string());
        let cpu = format!("{:.3}s", row.cpu_micros as f64 / 1e6);
        [
            row.start.clone(),
            place,
            calls,
            errors,
            refused,
            cpu,
            events,
            show_bytes(row.stored_bytes),
        ]
    };
    table(
        [
            "FROM", "WHOSE", "CALLS", "ERRORS", "REFUSED", "CPU", "EVENTS", "STORED",
        ],
        rows.iter().map(cells),
    )
}
