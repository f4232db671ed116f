//! Where the operator has a deployment's events go, in flags or in `vivarium.toml`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use vivarium_control::{Deliver, OWNER};
use vivarium_policy::CallbackNet;
use vivarium_runtime::{CallbackSpec, DeliverySpec, DeliveryTarget};

use crate::secrets;

/// Each member is the flag of `vivarium run` with that name.
#[derive(Clone, Default)]
pub struct LocalCallbacks {
    pub deliver: Option<String>,
    pub deliver_secret: Option<String>,
    pub deliver_tag: Vec<String>,
    pub deliver_caller: Vec<String>,
    pub callback_net: Vec<String>,
    /// Whether having no `deliver` leaves a stored delivery alone, as it must where a flag may
    /// only have been forgotten. An empty `deliver` always removes it.
    pub leaves_delivery: bool,
}

impl LocalCallbacks {
    /// Reads the secret too. A relative path starts at `base`.
    pub fn load(&self, base: &Path) -> Result<CallbackSpec> {
        let delivery = match self.target(base)? {
            None if self.leaves_delivery && self.deliver.is_none() => DeliverySpec::Unsaid,
            target => target.into(),
        };
        let mut client_net = CallbackNet::default();
        if !self.callback_net.is_empty() {
            let read = |rule: &String| {
                rule.parse()
                    .with_context(|| format!("--callback-net {rule}"))
            };
            let rules = self.callback_net.iter().map(read);
            client_net = CallbackNet::Flags(rules.collect::<Result<_>>()?);
        }
        Ok(CallbackSpec {
            delivery,
            client_net,
        })
    }

    fn target(&self, base: &Path) -> Result<Option<DeliveryTarget>> {
        let has_details = self.deliver_secret.is_some()
            || !self.deliver_tag.is_empty()
            || !self.deliver_caller.is_empty();
        if self.deliver.as_ref().is_none_or(String::is_empty) {
            ensure!(
                !has_details,
                "--deliver-secret, --deliver-tag and --deliver-caller need --deliver URL"
            );
            return Ok(None);
        }
        let secret = self.deliver_secret.as_ref();
        let secret = secret.map(|source| secrets::read(source, base)).transpose();
        let asked = Deliver {
            url: self.deliver.clone(),
            secret: secret.context("--deliver-secret")?,
            tags: Some(self.deliver_tag.clone()),
            callers: Some(self.deliver_caller.clone()).filter(|callers| !callers.is_empty()),
        };
        let asked = asked.check().context("cannot deliver")?;
        let (Some(url), Some((_, key))) = (asked.url, asked.secret) else {
            bail!("--deliver needs --deliver-secret env:VARIABLE or file:PATH, to sign with");
        };
        Ok(Some(DeliveryTarget {
            url,
            key,
            tags: asked.tags.unwrap_or_default(),
            callers: asked.callers.unwrap_or_else(|| vec![OWNER.into()]),
            net: CallbackNet::Anywhere,
            updated: None,
        }))
    }

    pub fn secret_file(&self, base: &Path) -> Option<PathBuf> {
        secrets::file(self.deliver_secret.as_ref()?, base)
    }
}
