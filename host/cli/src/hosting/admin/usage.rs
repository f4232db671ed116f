//! `vivarium usage`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use serde_json::json;
use vivarium_control::{QuotaView, UsageRow, show_bytes};

use vivarium_protocol::Printable;

use super::{
    client::{Connection, split_scope},
    output::table,
};
use crate::show;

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

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        whose,
        since,
        until,
        step,
        csv,
        quotas,
        host,
    } = args;
    let client = host.client()?;
    let (tenant, deployment) = split_scope(whose.as_deref())?;
    let base = tenant
        .map(|tenant| format!("tenants/{tenant}/"))
        .unwrap_or_default();
    if quotas {
        let quotas: Vec<QuotaView> = client.get(&format!("{base}quotas")).await?;
        host.print(&quotas, |quotas| {
            table(["QUOTA", "IN USE", "COUNTED"], quotas.iter().map(quota_row))
        });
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
        show::print_line(&Printable::block(table.trim_end()).to_string());
    } else {
        host.print(
            &client.find::<Vec<UsageRow>>(&path, &query).await?,
            |rows| text(rows),
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn quota_row(quota: &QuotaView) -> [String; 3] {
    let counted = if quota.per_host {
        "on each host"
    } else {
        "across hosts"
    };
    [quota.name.clone(), quota.shown.clone(), counted.into()]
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
