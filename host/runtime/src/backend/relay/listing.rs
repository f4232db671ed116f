//! The lists that a session is shown: its server's, or the stored ones while it has no server.

use std::sync::Arc;

use vivarium_protocol::{List, RpcError, json::Object};

use super::{Relay, lists, stored::Stored};
use crate::{delivery::plain, deployment::catalog::Catalog};

impl Relay {
    pub(super) async fn stored(&self) -> Option<Stored> {
        let supervisor = self.attend();
        if supervisor.running().is_some() || supervisor.is_wanted() {
            return None;
        }
        Stored::find(&self.client).await
    }

    async fn stored_catalog(&self) -> Option<Arc<Catalog>> {
        let stored = self.stored().await?;
        let (tools, prompts) = (stored.list(List::Tools)?, stored.list(List::Prompts)?);
        let approval = &self.binding.deployment.approval;
        Some(lists::approved(approval, &stored.release, tools, prompts).await)
    }

    pub(in crate::backend) async fn catalog(&self) -> Result<Arc<Catalog>, RpcError> {
        if let Some(catalog) = self.stored_catalog().await {
            return Ok(catalog);
        }
        let server = self.attend().ready().await?;
        server.lists.catalog(server.ready().await?).await
    }

    /// Gives the tools or the prompts. A running server is asked every time, since not all of them
    /// announce their changes.
    pub(super) async fn list_from_catalog(&self, list: List) -> Result<Vec<Object>, RpcError> {
        let catalog = match self.stored_catalog().await {
            Some(catalog) => catalog,
            None => {
                let server = self.attend().ready().await?;
                server.lists.read_catalog(server.ready().await?).await?
            }
        };
        let added = plain::listings(&self.binding, &catalog, list);
        let view = self.binding.guard.view_of(catalog);
        Ok([lists::shown(self.binding.context(), &view, list), added].concat())
    }

    pub(super) async fn list_templates(&self) -> Result<Vec<Object>, RpcError> {
        let stored = self.stored().await;
        let (templates, release) =
            match stored.and_then(|it| Some((it.list(List::Templates)?, it.release))) {
                Some(stored) => stored,
                None => {
                    let server = self.attend().ready().await?;
                    (
                        server.lists.read(List::Templates).await?,
                        server.release.clone(),
                    )
                }
            };
        let approval = &self.binding.deployment.approval;
        Ok(approval.vet_templates(&release, &templates).await)
    }
}
