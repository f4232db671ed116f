//! `vivarium webhook`.

use std::process::ExitCode;

use anyhow::Result;
use reqwest::{Method, RequestBuilder};
use vivarium_control::WebhookView;
use vivarium_policy::Name;

use super::{
    client::{Client, Connection, QualifiedName},
    output::table,
};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a deployment's webhooks, and what opens each
    List(Owner),
    /// Give an unsigned webhook a new token, and print its address with that, this once
    Rotate(Named),
    /// Delete a webhook's token
    Revoke(Named),
}

#[derive(clap::Args)]
struct Owner {
    /// The deployment
    #[arg(value_name = "TENANT/NAME")]
    place: QualifiedName,
    /// Whose webhooks, under --isolate caller
    #[arg(long, value_name = "IDENTITY")]
    caller: Option<String>,
}

#[derive(clap::Args)]
struct Named {
    #[command(flatten)]
    owner: Owner,
    /// The webhook, as the manifest names it
    webhook: Name,
}

impl Owner {
    fn request(&self, client: &Client, method: Method, rest: &str) -> RequestBuilder {
        let request = client.request(method, &format!("{}/webhooks{rest}", self.place.path()));
        match &self.caller {
            Some(caller) => request.query(&[("caller", caller)]),
            None => request,
        }
    }

    async fn list(&self, client: &Client) -> Result<Vec<WebhookView>> {
        client.read(self.request(client, Method::GET, "")).await
    }

    async fn rotate(&self, client: &Client, webhook: &str) -> Result<WebhookView> {
        client
            .read(self.request(client, Method::POST, &format!("/{webhook}/token")))
            .await
    }
}

pub async fn run(Args { action, host }: Args) -> Result<ExitCode> {
    let client = host.client()?;
    match action {
        Action::List(owner) => {
            let row = |view: &WebhookView| {
                let opener = match (view.signed, &view.token_created) {
                    (true, _) => "a signature".into(),
                    (false, Some(created)) => format!("its token of {created}"),
                    (false, None) => "no token of its own".into(),
                };
                [view.name.clone(), address(&client, view), opener]
            };
            host.print(&owner.list(&client).await?, |views| {
                table(["WEBHOOK", "ADDRESS", "TAKES"], views.iter().map(row))
            });
        }
        Action::Rotate(Named { owner, webhook }) => {
            host.print(&owner.rotate(&client, &webhook).await?, |view| {
                address(&client, view)
            });
        }
        Action::Revoke(Named { owner, webhook }) => {
            client
                .send(owner.request(&client, Method::DELETE, &format!("/{webhook}/token")))
                .await?;
            show::note(format_args!("Revoked the token of {webhook}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives a token to each unsigned webhook that has none, and returns those.
pub async fn issue_missing(client: &Client, place: &QualifiedName) -> Result<Vec<WebhookView>> {
    let owner = Owner {
        place: place.clone(),
        caller: None,
    };
    let mut issued = Vec::new();
    for view in owner
        .list(client)
        .await?
        .iter()
        .filter(|view| !view.signed && view.token_created.is_none())
    {
        issued.push(owner.rotate(client, &view.name).await?);
    }
    Ok(issued)
}

pub fn address(client: &Client, view: &WebhookView) -> String {
    format!("{}{}", client.origin(), view.path_with_token())
}
