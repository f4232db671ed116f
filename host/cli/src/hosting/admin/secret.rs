//! `vivarium secret`.

use std::{
    io::{self, IsTerminal as _, Read as _},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use vivarium_control::{SecretView, clean_secret};
use vivarium_policy::Name;
use vivarium_server::{paths::working_folder, secrets};

use super::{
    client::{Client, Connection, QualifiedName},
    output::table,
};
use crate::show;

/// How much of standard input is read, which is enough to show that the input is too long for a
/// secret.
const MOST_READ: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a secret, from a hidden prompt or from standard input
    Set {
        #[command(flatten)]
        secret: Secret,
        /// Read it from here instead
        #[arg(long, value_name = "env:VAR|file:PATH")]
        from: Option<String>,
    },
    /// List the names of a deployment's secrets
    List {
        /// The deployment
        #[arg(value_name = "TENANT/NAME")]
        place: QualifiedName,
    },
    /// Delete a secret
    Delete(Secret),
    /// Add a new key to the host's key file, and seal every secret under it
    RotateKey,
}

#[derive(clap::Args)]
struct Secret {
    /// The deployment
    #[arg(value_name = "TENANT/NAME")]
    place: QualifiedName,
    /// The secret's name in the plugin's manifest
    secret: Name,
    /// Whose it is under `--isolate caller`: a token's name, or another identity
    #[arg(long, value_name = "IDENTITY")]
    caller: Option<String>,
}

fn request(
    client: &Client,
    method: Method,
    place: &QualifiedName,
    name: &Name,
    caller: Option<&str>,
) -> RequestBuilder {
    client
        .request(method, &format!("{}/secrets/{name}", place.path()))
        .query(&[("caller", caller)])
}

pub async fn set(
    client: &Client,
    place: &QualifiedName,
    name: &Name,
    caller: Option<&str>,
    value: &str,
) -> Result<()> {
    client
        .send(request(client, Method::PUT, place, name, caller).json(&json!({"value": value})))
        .await?;
    Ok(())
}

pub async fn run(Args { action, host }: Args) -> Result<ExitCode> {
    let client = host.client()?;
    match action {
        Action::Set {
            secret:
                Secret {
                    place,
                    secret,
                    caller,
                },
            from,
        } => {
            let value = match from {
                Some(source) => secrets::read(&source, working_folder())?,
                None => ask(&secret)?,
            };
            set(&client, &place, &secret, caller.as_deref(), &value).await?;
            show::note(format_args!("Set {secret} for {place}"));
        }
        Action::List { place } => {
            let secrets: Vec<SecretView> = client.get(&format!("{}/secrets", place.path())).await?;
            let row = |secret: &SecretView| {
                [
                    secret.name.clone(),
                    secret.caller.clone().unwrap_or_default(),
                    secret.updated.clone(),
                ]
            };
            host.print(&secrets, |secrets| {
                table(["SECRET", "CALLER", "UPDATED"], secrets.iter().map(row))
            });
        }
        Action::Delete(Secret {
            place,
            secret,
            caller,
        }) => {
            client
                .send(request(
                    &client,
                    Method::DELETE,
                    &place,
                    &secret,
                    caller.as_deref(),
                ))
                .await?;
            show::note(format_args!("Deleted {secret} from {place}"));
        }
        Action::RotateKey => {
            client.send_empty(Method::POST, "key/rotate").await?;
            show::note(
                "The key file starts with a new key. Keep the older ones for as long as you keep older backups.",
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn ask(name: &Name) -> Result<String> {
    let mut text = String::new();
    if io::stdin().is_terminal() {
        text = dialoguer::Password::new()
            .with_prompt(format!("Secret {name}"))
            .interact()?;
    } else {
        io::stdin()
            .take(MOST_READ)
            .read_to_string(&mut text)
            .context("cannot read the secret from standard input")?;
    }
    Ok(clean_secret(&text)?.into())
}
