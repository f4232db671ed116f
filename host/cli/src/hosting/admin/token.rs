//! `vivarium token`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use reqwest::Method;
use vivarium_control::{NewToken, Role, TokenView};
use vivarium_policy::Name;

use super::{
    client::{Connection, QualifiedName},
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
    /// Make a token, and print it this once
    Create {
        #[command(flatten)]
        token: Named,
        /// viewer reads, caller uses deployments, and admin also changes them
        #[arg(long, default_value = "caller")]
        role: Role,
        /// The only deployment that it opens [default: all the tenant's]
        #[arg(long, value_name = "NAME", conflicts_with = "operator")]
        deployment: Option<String>,
        /// A span such as 30d, or a time such as 2030-01-31T00:00:00Z [default: never]
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
    },
    /// List a tenant's tokens, or with no tenant the operator's
    List {
        /// Whose tokens
        tenant: Option<Name>,
    },
    /// Give a token new text. Its sessions close, and it keeps its place in the events
    Rotate(Named),
    /// Delete a token, and close its sessions
    Revoke(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The token's tenant and its name, or with --operator only its name
    #[arg(value_name = "TENANT/NAME")]
    name: String,
    /// One of the operator's, whose role holds in every tenant
    #[arg(long)]
    operator: bool,
}

impl Named {
    /// The path of the token's collection, and the token's own name.
    fn split(&self) -> Result<(String, Name)> {
        if self.operator {
            return Ok((collection(None), self.name.parse()?));
        }
        ensure!(
            self.name.contains('/'),
            "name the token as TENANT/NAME, or add --operator"
        );
        let QualifiedName { tenant, name } = self.name.parse()?;
        Ok((collection(Some(tenant)), name))
    }
}

fn collection(tenant: Option<Name>) -> String {
    tenant.map_or("tokens".into(), |tenant| format!("tenants/{tenant}/tokens"))
}

pub async fn run(Args { action, host }: Args) -> Result<ExitCode> {
    let client = host.client()?;
    let text = |made: &TokenView| made.token.clone().unwrap_or_default();
    match action {
        Action::Create {
            token,
            role,
            deployment,
            expires,
        } => {
            let (path, name) = token.split()?;
            let new = NewToken {
                name: name.to_string(),
                role,
                deployment,
                expires,
            };
            host.print(&client.send_json(Method::POST, &path, &new).await?, text);
        }
        Action::List { tenant } => {
            let tokens: Vec<TokenView> = client.get(&collection(tenant)).await?;
            host.print(&tokens, |tokens| {
                table(
                    ["TOKEN", "ROLE", "DEPLOYMENT", "EXPIRES"],
                    tokens.iter().map(row),
                )
            });
        }
        Action::Rotate(token) => {
            let (path, name) = token.split()?;
            host.print(
                &client
                    .read(client.request(Method::POST, &format!("{path}/{name}/rotate")))
                    .await?,
                text,
            );
        }
        Action::Revoke(token) => {
            let (path, name) = token.split()?;
            client
                .send_empty(Method::DELETE, &format!("{path}/{name}"))
                .await?;
            show::note(format_args!("Revoked {}", token.name));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(token: &TokenView) -> [String; 4] {
    let expires = token.expires.as_deref().unwrap_or("never");
    let remark = if token.expired { " (expired)" } else { "" };
    [
        token.name.clone(),
        token.role.to_string(),
        token.deployment.as_deref().unwrap_or("all").into(),
        format!("{expires}{remark}"),
    ]
}
