//! `model/info`, asked after each grant and cached, since a guest never waits on an agent (MCPL
//! §12).

use std::sync::Arc;

use serde_json::json;
use vivarium_protocol::{json::Object, mcpl::Capability};

use super::Session;

impl Session {
    pub(super) async fn ask_for_model(self: &Arc<Self>) {
        if !self
            .authority
            .permit()
            .capabilities()
            .has(Capability::ModelInfo)
        {
            return;
        }
        let floor = self.floor().await;
        if floor
            .ticket
            .term
            .permit
            .capabilities()
            .has(Capability::ModelInfo)
        {
            let session = Arc::downgrade(self);
            // Kept as the answer is read, so that the agent's next call already sees it.
            self.peer
                .request(floor.room, "model/info", json!({}), move |answer| {
                    let Some((session, model)) = session.upgrade().zip(answer.ok()) else {
                        return;
                    };
                    match serde_json::from_str(model.get()) {
                        Ok(model) => session.keep_model(model),
                        Err(cause) => session
                            .deployment
                            .warn(format_args!("Ignored an agent's model: {cause}")),
                    }
                });
        }
    }

    /// A hook says which model is in use now, but only an agent that has answered `model/info`
    /// shares it.
    pub(super) fn update_model(&self, model: &Object) {
        if self
            .model
            .lock()
            .as_ref()
            .is_some_and(|known| known.get("id") != model.get("id"))
        {
            self.keep_model(model.clone());
        }
    }

    fn keep_model(&self, model: Object) {
        if let Err(reached) = self.kept.count_model(&model) {
            return self.deployment.warn(format_args!(
                "Ignored an agent's description of its model. {reached}"
            ));
        }
        let model = Some(Arc::new(model));
        self.deployment.model.lock().clone_from(&model);
        *self.model.lock() = model;
    }
}
