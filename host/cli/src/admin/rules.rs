//! `vivarium rules`.

use std::{path::Path, process::ExitCode};

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use vivarium_control::Rules;

use super::{
    client::{Connection, until_unraced},
    deploy::replace,
    output::fields,
};
use crate::source;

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

pub async fn run(
    Args {
        registry,
        signer,
        block,
        unblock,
        host,
    }: Args,
) -> Result<ExitCode> {
    let client = host.client()?;
    let key = |file: &String| match file.is_empty() {
        true => Ok(String::new()),
        false => source::read_key(Path::new(file)).with_context(|| format!("--signer {file}")),
    };
    let signers = signer.iter().map(key).collect::<Result<Vec<_>>>()?;
    let attempt = async || {
        let (earlier, etag) = client.get_tagged::<Rules>("rules").await?;
        let mut rules = earlier.clone();
        replace(&mut rules.registries, &registry);
        replace(&mut rules.signers, &signers);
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
    let rules: Rules = until_unraced(attempt).await?;
    host.print(
        &rules,
        |Rules {
             registries,
             signers,
             blocked,
         }| {
            let registries = if registries.is_empty() {
                vec!["any, and uploads".into()]
            } else {
                registries.clone()
            };
            let signers = if signers.is_empty() {
                "not needed".into()
            } else {
                format!("{} trusted keys", signers.len())
            };
            let blocked = blocked
                .iter()
                .map(|digest| ("Blocked", vec![digest.clone()]));
            fields(
                [("Registries", registries), ("Signers", vec![signers])]
                    .into_iter()
                    .chain(blocked),
            )
        },
    );
    Ok(ExitCode::SUCCESS)
}
