//! Going back to a checkpoint (MCPL §8.5).

use serde::Deserialize;
use serde_json::json;

use crate::{Agent, Error, agent::read};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Rollback {
    pub success: bool,
    pub reason: Option<String>,
}

impl Agent {
    /// `checkpoint` comes from a [`ToolResult::state`](crate::ToolResult::state). A pruned one is
    /// error -32005.
    pub async fn rollback(&self, feature_set: &str, checkpoint: &str) -> Result<Rollback, Error> {
        let params = json!({"featureSet": feature_set, "checkpoint": checkpoint});
        read(
            "state/rollback",
            &self.request("state/rollback", params).await?,
        )
    }
}
