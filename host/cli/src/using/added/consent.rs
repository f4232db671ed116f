//! Asking the user to agree, and approving what was agreed to.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow, bail};
use vivarium_policy::{Offer, Term};
use vivarium_protocol::{Printable, code};
use vivarium_server::standalone::{Setup, SingleHost};

use crate::{show, using::approve};

#[derive(Clone, Copy)]
pub struct Consent {
    /// Whether `--yes` has answered every question.
    pub is_given: bool,
    /// Whether `--force` accepts a server that does not start.
    pub is_forced: bool,
}

impl Consent {
    pub fn ask(self, question: &str) -> Result<bool> {
        // The prompt waits for Enter, which would otherwise answer the next one.
        let confirm = dialoguer::Confirm::new()
            .with_prompt(question)
            .default(false)
            .wait_for_newline(true);
        Ok(self.is_given || confirm.interact()?)
    }

    /// Starts the set-up that the clients will start, so that they find its code compiled and its
    /// changes approved. `source` names the plugin in an error. The offer that it gives has the
    /// feature sets that a server stated.
    pub async fn compile_and_approve(
        self,
        setup: Setup,
        source: &Path,
        is_upgrade: bool,
    ) -> Result<Arc<Offer>> {
        let reviewed = vivarium_control::terms_of(setup.plugin());
        let has_offering = setup.plugin().has_offering;
        let host = SingleHost::start(setup).await?;
        let approving = async {
            let loaded = host.deployment.loaded().await;
            loaded.map_err(|error| anyhow!(error).context(source.display().to_string()))?;
            approve_reviewed(&host, &reviewed, is_upgrade).await?;
            self.approve_the_rest(&host, has_offering).await
        };
        let outcome = approving.await;
        let offer = host.deployment.offer();
        host.shutdown().await;
        outcome.map(|()| offer)
    }

    /// Asks about what the review could not show, since a server says what it offers only by
    /// running.
    async fn approve_the_rest(self, host: &SingleHost, has_offering: bool) -> Result<()> {
        match approve::pending(host, has_offering).await {
            Ok(rest) if rest.is_empty() => {}
            Ok(rest) => {
                show::print_line(&format!(
                    "\nNow that it runs, it says more than was approved:\n{}",
                    rest.diff()
                ));
                if self.ask("Approve that too? Otherwise it stays withheld.")? {
                    host.deployment.approve(&rest).await?;
                }
            }
            Err(error) if !self.is_forced && !offers_no_tools(&error) => {
                let error = format!("{error:#}");
                bail!(
                    "{}\n  Nothing was added. To add it all the same:  --force",
                    Printable::block(&error)
                );
            }
            Err(error) => {
                let error = format!("{error:#}");
                show::note(format_args!("warning: {}", Printable::block(&error)));
            }
        }
        Ok(())
    }
}

/// Whether the server runs, and has only prompts or resources.
fn offers_no_tools(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(vivarium_agent::Error::Rpc(error)) if error.code == code::METHOD_NOT_FOUND
    )
}

async fn approve_reviewed(host: &SingleHost, reviewed: &[Term], is_upgrade: bool) -> Result<()> {
    let deployment = &host.deployment;
    let mut pending = deployment.pending().await?;
    pending
        .changes
        .retain(|change| reviewed.contains(&change.term));
    deployment.approve(&pending).await?;
    // The version before an upgrade may have left no pins.
    if is_upgrade {
        deployment.end_first_sight().await?;
    } else {
        // A server's feature sets are needs that the review could not show.
        deployment.end_first_sight_of_needs().await?;
    }
    Ok(())
}
