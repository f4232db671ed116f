//! `model/info`, asked after each grant and cached, since a guest never waits on an agent (MCPL
//! §12).

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use vivarium_protocol::{Method, json::Object};
use vivarium_quota::{Held, Weigh as _};

use super::guard::Guard;
use crate::deployment::{Context, calls::Dispatcher};

pub(crate) struct ModelCache {
    context: Arc<Context>,
    dispatcher: Arc<Dispatcher>,
    model: Mutex<Option<Arc<Object>>>,
    /// Counts the largest description so far towards the tenant's `memory`.
    memory: Mutex<Held>,
}

impl ModelCache {
    pub(super) fn new(context: &Arc<Context>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            dispatcher: dispatcher.clone(),
            model: Mutex::default(),
            memory: Mutex::new(context.account().hold()),
        })
    }

    pub fn get(&self) -> Option<Arc<Object>> {
        self.model.lock().clone()
    }

    /// Asks the agent for its model, if the grant allows that.
    pub(super) async fn ask(self: &Arc<Self>, guard: &Guard) {
        if guard.check(Method::ModelInfo).is_err() {
            return;
        }
        let Ok(slot) = guard.clear(Method::ModelInfo, None).await else {
            return;
        };
        let this = Arc::downgrade(self);
        // The model is kept as the answer is read, so that the agent's next call already sees it.
        slot.send(Method::ModelInfo, json!({}), move |answer| {
            let (Some(this), Ok(model)) = (this.upgrade(), answer) else {
                return;
            };
            match serde_json::from_str(model.get()) {
                Ok(model) => this.keep(model),
                Err(cause) => {
                    let text = format_args!("Ignored an agent's model: {cause}");
                    this.context.warn(text);
                }
            }
        });
    }

    /// Takes the model that a hook says is in use now, but only from an agent that has answered
    /// `model/info`.
    pub fn update(&self, model: &Object) {
        if self.get().is_some_and(|it| it.get("id") != model.get("id")) {
            self.keep(model.clone());
        }
    }

    fn keep(&self, model: Object) {
        if let Err(reached) = self.memory.lock().cover(model.weight()) {
            return self.context.warn(format_args!(
                "Ignored an agent's description of its model. {reached}"
            ));
        }
        let model = Arc::new(model);
        self.dispatcher.set_background_model(model.clone());
        *self.model.lock() = Some(model);
    }
}
