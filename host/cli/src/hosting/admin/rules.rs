//! `vivarium rules`.

use std::{path::Path, process::ExitCode};

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use vivarium_control::Rules;
use vivarium_server::source;

use super::{
    client::{Connection, retry_while_changed},
    output::fields,
};
use crate::flags::policy::replace_list;

#[derive(clap::Args)]
pub struct Args {
    /// Allow plugins only from these registries; an empty value lifts that
    #[arg(long, value_name = "HOST[:PORT]")]
    registry: Vec<String>,
    /// Allow only plugins that one of these public keys signed; an empty value lifts that
    #[arg(long, value_name = "KEY_FILE")]
    signer: Vec<String>,
    /// Stop a plugin or an artifact in every tenant
    #[arg(long, value_name = "DIGEST")]
    block: Vec<String>,
    /// Let it run again
    #[arg(long, value_name = "DIGEST")]
    unblock: Vec<String>,
    #[command(flatten)]
    host: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        registry,
        signer,
        block,
        unblock,
        host,
    } = args;
    let client = host.client()?;
    let signers = signer
        .iter()
        .map(|file| read_signer(file))
        .collect::<Result<Vec<_>>>()?;
    let attempt = async || {
        let (earlier, etag) = client.get_tagged::<Rules>("rules").await?;
        let mut rules = earlier.clone();
        replace_list(&mut rules.registries, &registry);
        replace_list(&mut rules.signers, &signers);
        for digest in &unblock {
            ensure!(
                rules
                    .blocked
                    .iter()
                    .any(|blocked| blocked.eq_ignore_ascii_case(digest)),
                "{digest} is not blocked"
            );
            rules
                .blocked
                .retain(|blocked| !blocked.eq_ignore_ascii_case(digest));
        }
        rules.blocked.extend(block.iter().cloned());
        if rules == earlier {
            return Ok(rules);
        }
        client
            .read(
                client
                    .request_if(Method::PUT, "rules", etag.as_deref())
                    .json(&rules),
            )
            .await
    };
    let rules: Rules = retry_while_changed(attempt).await?;
    host.print(&rules, text);
    Ok(ExitCode::SUCCESS)
}

/// An empty value stays empty, since it clears the list.
fn read_signer(file: &str) -> Result<String> {
    if file.is_empty() {
        return Ok(String::new());
    }
    source::read_key(Path::new(file)).with_context(|| format!("--signer {file}"))
}

fn text(rules: &Rules) -> String {
    let registries = if rules.registries.is_empty() {
        vec!["any, and uploads".into()]
    } else {
        rules.registries.clone()
    };
    let signers = if rules.signers.is_empty() {
        "not needed".into()
    } else {
        format!("{} trusted keys", rules.signers.len())
    };
    let mut lines = vec![("Registries", registries), ("Signers", vec![signers])];
    for digest in &rules.blocked {
        lines.push(("Blocked", vec![digest.clone()]));
    }
    fields(lines)
}
