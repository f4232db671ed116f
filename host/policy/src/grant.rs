//! What an agent allows.

use serde::{Deserialize, Serialize};
use vivarium_protocol::mcpl::{Capabilities, Capability, Update, pattern_matches};

const MAX_ENTRIES: usize = 1024;
const MAX_ENTRY_BYTES: usize = 255;

/// What one agent allows on one session (MCPL §5.4). Subscribers' grants are stored in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    /// A plain MCP session, which sends none: tools and events, from every feature set on offer,
    /// and what the [host's tools](crate::HostTool) need of channels.
    Plain,
    Mcpl {
        capabilities: Capabilities,
        /// Patterns for the feature sets that are enabled. None selects them all.
        enabled: Option<Vec<String>>,
        disabled: Vec<String>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum MalformedGrant {
    #[error("{0} is in both effectiveCapabilities and deniedCapabilities")]
    Contradiction(String),
    #[error("a list in a policy has at most {MAX_ENTRIES} entries of {MAX_ENTRY_BYTES} bytes")]
    TooLong,
}

impl Grant {
    /// What an MCPL session holds until its first policy, and after a malformed one.
    pub const NOTHING: Self = Self::Mcpl {
        capabilities: Capabilities::NONE,
        enabled: None,
        disabled: Vec::new(),
    };

    /// The grant in the Request form of `featureSets/update`.
    pub fn from_request(update: Update) -> Result<Self, MalformedGrant> {
        let lists = [
            &update.effective_capabilities,
            &update.denied_capabilities,
            &update.enabled,
            &update.disabled,
        ];
        if !lists.into_iter().flatten().all(|list| fits(list)) {
            return Err(MalformedGrant::TooLong);
        }
        let effective = update.effective_capabilities.unwrap_or_default();
        if let Some(path) = update
            .denied_capabilities
            .into_iter()
            .flatten()
            .find(|path| effective.contains(path))
        {
            return Err(MalformedGrant::Contradiction(path));
        }
        Ok(Self::Mcpl {
            capabilities: Capabilities::matching(&effective),
            enabled: update.enabled,
            disabled: update.disabled.unwrap_or_default(),
        })
    }

    /// This grant after the Notification form, in which only `disabled` counts (MCPL §6.7).
    pub fn without(&self, feature_sets: Vec<String>) -> Self {
        let Self::Mcpl {
            capabilities,
            enabled,
            disabled,
        } = self
        else {
            return self.clone();
        };
        let mut disabled: Vec<_> = disabled.iter().cloned().chain(feature_sets).collect();
        disabled.sort();
        disabled.dedup();
        if fits(&disabled) {
            Self::Mcpl {
                capabilities: *capabilities,
                enabled: enabled.clone(),
                disabled,
            }
        } else {
            Self::NOTHING
        }
    }

    /// This grant for exactly what is on offer now. What a later plugin adds needs a new one (MCPL
    /// §17.5).
    pub fn pinned(&self, offer: &crate::Offer) -> Self {
        let Self::Mcpl { capabilities, .. } = self else {
            return self.clone();
        };
        let selected = offer
            .feature_sets()
            .map(|(name, _)| name)
            .filter(|name| self.selects(name));
        let enabled = Some(selected.map(ToString::to_string).collect());
        Self::Mcpl {
            capabilities: *capabilities & offer.capabilities(),
            enabled,
            disabled: Vec::new(),
        }
    }

    /// What is left when the plugin refuses this grant: its tools, and no feature set.
    pub fn mcp_only(&self) -> Self {
        Self::Mcpl {
            capabilities: self.capabilities() & Capability::Tools.into(),
            enabled: Some(Vec::new()),
            disabled: Vec::new(),
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        match self {
            Self::Plain => [Capability::Tools, Capability::PushEvents]
                .into_iter()
                .collect(),
            Self::Mcpl { capabilities, .. } => *capabilities,
        }
    }

    /// The capabilities that a feature set uses and this grant withholds.
    pub(crate) fn missing(&self, uses: Capabilities) -> Capabilities {
        match self {
            Self::Plain => Capabilities::NONE,
            Self::Mcpl { capabilities, .. } => uses - *capabilities,
        }
    }

    pub fn selects(&self, feature_set: &str) -> bool {
        let Self::Mcpl {
            enabled, disabled, ..
        } = self
        else {
            return true;
        };
        // MCPL §6.3 lets `a.*` mean everything under `a.`, while agents read it as one segment.
        // Taking the wide reading only to disable can never allow more than the agent meant.
        let is_under = |pattern: &str| {
            pattern
                .strip_suffix('*')
                .is_some_and(|parent| parent.ends_with('.') && feature_set.starts_with(parent))
        };
        enabled.as_ref().is_none_or(|patterns| {
            patterns
                .iter()
                .any(|pattern| pattern_matches(pattern, feature_set))
        }) && !disabled.iter().any(|pattern| {
            pattern == "*" || is_under(pattern) || pattern_matches(pattern, feature_set)
        })
    }
}

fn fits(list: &[String]) -> bool {
    list.len() <= MAX_ENTRIES && list.iter().all(|entry| entry.len() <= MAX_ENTRY_BYTES)
}
