//! What a running server last offered and was refused, kept so that another process can show it to
//! the operator.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vivarium_policy::Term;
use vivarium_protocol::{Digest, json};
use vivarium_store::{Result, Scope};

use super::pins::Source;

const SIGHTINGS: &str = "sightings";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sightings {
    plugin: String,
    withheld: BTreeMap<Source, Vec<Term>>,
}

impl Sightings {
    fn of(plugin: Digest, stored: Option<&[u8]>) -> Self {
        let (plugin, stored) = (
            plugin.to_string(),
            stored.and_then(|bytes| serde_json::from_slice::<Self>(bytes).ok()),
        );
        stored
            .filter(|stored| stored.plugin == plugin)
            .unwrap_or(Self {
                plugin,
                ..Self::default()
            })
    }

    pub async fn read(scope: &Scope, plugin: Digest) -> Result<Vec<Term>> {
        Ok(Self::of(plugin, scope.kept(SIGHTINGS).await?.as_deref())
            .withheld
            .into_values()
            .flatten()
            .collect())
    }

    pub async fn note(
        scope: &Scope,
        plugin: Digest,
        source: Source,
        withheld: &[Term],
    ) -> Result<()> {
        loop {
            let stored = scope.kept(SIGHTINGS).await?;
            let mut sightings = Self::of(plugin, stored.as_deref());
            let earlier = sightings
                .withheld
                .insert(source, withheld.into())
                .unwrap_or_default();
            if earlier == withheld
                || scope
                    .swap_kept(SIGHTINGS, stored, json::to_string(&sightings).into())
                    .await?
            {
                return Ok(());
            }
        }
    }
}
