//! The MCPL side of [`Agent`]: the sequence that agent-framework sends.

use serde_json::{Value, json};

use super::{Agent, Push};

impl Agent {
    /// The whole opening: `initialize`, `notifications/initialized`, and the first grant.
    pub async fn join(mut self, enabled: &[&str]) -> Self {
        self.initialize_mcpl("0.5").await;
        self.enable(enabled).await;
        self
    }

    pub async fn initialize_mcpl(&mut self, version: &str) {
        let mcpl = json!({
            "version": version,
            "pushEvents": true,
            "contextHooks": {"beforeInference": true},
            "inferenceLifecycle": true,
            "inferenceRequest": {"streaming": true},
            "channels": {
                "register": true, "lifecycle": true, "publish": true, "incoming": true,
                "streaming": true, "acknowledge": true, "typing": true,
            },
            "featureSets": true,
        });
        self.initialize_with("2024-11-05", json!({"experimental": {"mcpl": mcpl}}))
            .await;
    }

    /// What the host advertised (MCPL §5.1).
    pub fn manifest(&self) -> &Value {
        &self.server["capabilities"]["experimental"]["mcpl"]
    }

    pub fn feature_sets(&self) -> Vec<&str> {
        let sets = self.manifest()["featureSets"]
            .as_object()
            .into_iter()
            .flatten();
        let mut names: Vec<_> = sets.map(|(name, _)| name.as_str()).collect();
        names.sort();
        names
    }

    /// Grants every advertised capability, enables these feature sets and disables the rest. Gives
    /// the receipt.
    pub async fn enable(&mut self, enabled: &[&str]) -> Value {
        let mut capabilities = advertised_paths(self.manifest());
        capabilities.extend(
            self.server["capabilities"]
                .get("tools")
                .map(|_| "tools".to_owned()),
        );
        capabilities.sort();
        let disabled: Vec<_> = self
            .feature_sets()
            .into_iter()
            .filter(|name| !enabled.contains(name))
            .collect();
        let mut update = json!({"effectiveCapabilities": capabilities, "enabled": enabled, "disabled": disabled});
        update
            .as_object_mut()
            .unwrap()
            .retain(|_, list| *list != json!([]));
        let receipt = self.grant(update).await;
        assert_eq!(receipt["accepted"], true, "{receipt}");
        receipt
    }

    /// Sends `featureSets/update` as a request, and gives the receipt.
    pub async fn grant(&mut self, update: Value) -> Value {
        self.request("featureSets/update", update)
            .await
            .result()
            .clone()
    }

    /// The next event, which stays unanswered.
    pub async fn next_push(&mut self) -> Push {
        let frame = self.next("push/event").await;
        Push {
            id: frame["id"].clone(),
            params: frame["params"].clone(),
        }
    }

    pub async fn acknowledge(&mut self, push: &Push) {
        self.answer(&push.id, json!({"accepted": true})).await;
    }

    /// The next event, acknowledged.
    pub async fn accept_push(&mut self) -> Push {
        let push = self.next_push().await;
        self.acknowledge(&push).await;
        push
    }

    /// Checks that no event came before the last frame that was waited for.
    #[track_caller]
    pub fn assert_no_push(&self) {
        assert!(
            self.inbox()
                .iter()
                .all(|frame| frame["method"] != "push/event"),
            "{:?}",
            self.inbox()
        );
    }
}

/// The capability paths that a manifest, or a node of one, turns on.
fn advertised_paths(node: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, value) in node
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != "featureSets")
    {
        // The one path that is both a capability and the parent of another.
        if *value == true || (name == "inferenceRequest" && value.is_object()) {
            paths.push(name.clone());
        }
        paths.extend(
            advertised_paths(value)
                .iter()
                .map(|path| format!("{name}.{path}")),
        );
    }
    paths
}
