//! Requests that belong to one deployment: finding it, and taking the prefix off.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::json;
use tokio_util::sync::CancellationToken;
use vivarium_policy::Limit;
use vivarium_protocol::{Mirrored, RpcError, code, jsonrpc, jsonrpc::Params};

use super::{
    Aggregate, Asked,
    members::Child,
    names::{Prefix, is_altered, split_feature_set, split_name, split_uri},
    text_member,
};
use crate::{
    Deployment,
    session::{
        Handled, Outgoing,
        flow::overloaded,
        proxy::{Members, member, set_member},
        resources::{not_found, uri_of},
        subscriptions::URI_OVERHEAD,
    },
};

/// How long a request waits for its own deployment to start.
const START_PATIENCE: Duration = Duration::from_secs(30);
const MAX_SUBSCRIPTIONS: usize = 4096;

/// What a request names, and where in its parameters.
struct Target {
    kind: Kind,
    /// The member of `params`, and for a completion the member of that.
    place: (&'static str, Option<&'static str>),
    given: String,
}

#[derive(Clone, Copy)]
enum Kind {
    Tool,
    Prompt,
    Resource,
    Task,
    FeatureSet,
}

impl Target {
    fn of(Asked { method, params, .. }: &Asked) -> Result<Self, RpcError> {
        let (kind, key) = match &**method {
            "completion/complete" => return Self::of_completion(params),
            "tools/call" => (Kind::Tool, "name"),
            "prompts/get" => (Kind::Prompt, "name"),
            "state/rollback" => (Kind::FeatureSet, "featureSet"),
            _ if method.starts_with("tasks/") => (Kind::Task, "taskId"),
            _ => (Kind::Resource, "uri"),
        };
        Ok(Self {
            kind,
            place: (key, None),
            given: text_member(params, key)?,
        })
    }

    fn of_completion(params: &Members) -> Result<Self, RpcError> {
        let reference: Members = member(params, "ref").unwrap_or_default();
        let (kind, key) = match member::<String>(&reference, "type").as_deref() {
            Some("ref/prompt") => (Kind::Prompt, "name"),
            Some("ref/resource") => (Kind::Resource, "uri"),
            _ => {
                return Err(RpcError::invalid_params(
                    "Invalid params: `ref` must be a ref/prompt or a ref/resource",
                ));
            }
        };
        Ok(Self {
            kind,
            place: ("ref", Some(key)),
            given: text_member(&reference, key)?,
        })
    }

    /// The prefix, and what follows it.
    fn split(&self, aggregate: &Aggregate) -> Option<(String, String)> {
        let (prefix, own) = match self.kind {
            Kind::Tool | Kind::Prompt | Kind::Task => split_name(&self.given)?,
            Kind::FeatureSet => split_feature_set(&self.given)?,
            Kind::Resource => {
                return split_uri(&self.given)
                    .map(|(prefix, own)| (prefix.into(), own))
                    .or_else(|| {
                        let owner = aggregate
                            .children()
                            .into_iter()
                            .find(|child| self.given.starts_with(&*child.label.blob_base));
                        Some((owner?.label.prefix.as_str().into(), self.given.clone()))
                    });
            }
        };
        Some((prefix.into(), own.into()))
    }

    /// The list that must be read to learn the real name.
    fn list_for(&self, own: &str) -> Option<&'static str> {
        match self.kind {
            Kind::Tool if is_altered(own) => Some("tools/list"),
            Kind::Prompt if is_altered(own) => Some("prompts/list"),
            _ => None,
        }
    }

    fn real_name(&self, child: &Child, own: &str) -> Option<String> {
        if self.list_for(own).is_some() {
            child.altered.lock().get(&self.given).cloned()
        } else {
            Some(own.into())
        }
    }

    fn put(&self, params: &mut Members, real: String) {
        match self.place {
            (outer, Some(inner)) => {
                let mut reference: Members = member(params, outer).unwrap_or_default();
                set_member(&mut reference, inner, real);
                set_member(params, outer, reference);
            }
            (key, None) => set_member(params, key, real),
        }
    }

    fn unknown(&self) -> RpcError {
        let given = &self.given;
        match self.kind {
            Kind::Tool => RpcError::invalid_params(format!(
                "Unknown tool {given:.100}; names here are DEPLOYMENT__TOOL"
            )),
            Kind::Prompt => RpcError::invalid_params(format!("Unknown prompt {given:.100}")),
            Kind::Resource => not_found(
                given,
                "Resource not found; addresses here are vivarium://DEPLOYMENT/URI",
            ),
            Kind::Task => RpcError::invalid_params("There is no such task; it may have expired"),
            Kind::FeatureSet => RpcError::new(
                code::UNKNOWN_FEATURE_SET,
                format!("Unknown feature set {given:.100}"),
            )
            .with_data(json!({"featureSet": given})),
        }
    }
}

impl Aggregate {
    pub(super) fn forward(self: &Arc<Self>, mut asked: Asked) -> Result<Handled, RpcError> {
        let target = Target::of(&asked)?;
        let (prefix, own) = target.split(self).ok_or_else(|| target.unknown())?;
        let child = self.state.lock().open_child(&prefix);
        if let Some((real, child)) =
            child.and_then(|child| Some((target.real_name(&child, &own)?, child)))
        {
            target.put(&mut asked.params, real);
            return Ok(self.hand_over(&child, asked));
        }
        self.later(asked, async move |this, mut asked| {
            let (child, real) = match this.find(&target, &prefix, &own, &asked).await {
                Ok(found) => found,
                Err(error) => return Some(this.write(&asked, Err(error))),
            };
            target.put(&mut asked.params, real);
            if let Handled::Reply(reply) = this.hand_over(&child, asked) {
                Some(reply)
            } else {
                None
            }
        })
    }

    /// For a deployment that is new or restarting, or a name that this session has yet to list.
    async fn find(
        self: &Arc<Self>,
        target: &Target,
        prefix: &str,
        own: &str,
        asked: &Asked,
    ) -> Result<(Arc<Child>, String), RpcError> {
        self.muster();
        let started = tokio::time::timeout(
            START_PATIENCE,
            self.until(|state| !state.opening.contains_key(prefix)),
        )
        .await;
        started.map_err(|_| {
            RpcError::internal(format!(
                "The deployment {prefix} is still starting; try again"
            ))
        })?;
        let child = {
            let state = self.state.lock();
            let absent = || {
                state
                    .absent
                    .get(prefix)
                    .map(|why| RpcError::internal(format!("{prefix}: {why}")))
            };
            state
                .open_child(prefix)
                .ok_or_else(|| absent().unwrap_or_else(|| target.unknown()))?
        };
        if let Some(list) = target.list_for(own) {
            child.learn_names(list, &asked.params).await?;
        }
        let real = target
            .real_name(&child, own)
            .ok_or_else(|| target.unknown())?;
        Ok((child, real))
    }

    /// The child answers the agent itself, under the agent's own id.
    fn hand_over(&self, child: &Arc<Child>, mut asked: Asked) -> Handled {
        asked.waiting = None;
        let (session, text) = (
            &child.session,
            jsonrpc::request(&asked.reply.id, &asked.method, &asked.params),
        );
        let limits = session.deployment.limits();
        if text.len() > limits.size(Limit::MessageSize) {
            return Handled::Reply(self.write(
                &asked,
                Err(RpcError::invalid_request(
                    limits.reached(Limit::MessageSize),
                )),
            ));
        }
        let (is_owed, over) = (Arc::new(AtomicBool::new(true)), CancellationToken::new());
        let (label, owed, guard) = (
            child.label.clone(),
            is_owed.clone(),
            over.clone().drop_guard(),
        );
        let outlet = asked.outlet.through(move |message: Outgoing| {
            if message.is_response {
                guard.token().cancel();
                owed.swap(false, SeqCst).then_some(())?;
            }
            label.apply(message)
        });
        match session.receive(&text, &outlet) {
            Handled::Reply(reply) => child
                .label
                .apply(reply)
                .map_or(Handled::Done, Handled::Reply),
            other => {
                // A session that closes answers nothing more, but here the agent's connection stays
                // open.
                let (session, closed) = (session.clone(), self.closed.clone());
                let (outlet, stopped) = (
                    asked.outlet.clone(),
                    self.write(&asked, Err(child.stopped())),
                );
                self.tasks.spawn(async move {
                    over.run_until_cancelled(session.closed()).await;
                    if session.is_closed() && !closed.is_cancelled() && is_owed.swap(false, SeqCst)
                    {
                        outlet.send(stopped).await;
                    }
                });
                other
            }
        }
    }

    /// Subscriptions are noted here too, to outlast a restart of their deployment.
    pub(super) fn subscribe(
        self: &Arc<Self>,
        asked: Asked,
        params: Params<'_>,
    ) -> Result<Handled, RpcError> {
        let uri = uri_of(params)?;
        {
            let subscriptions = &mut self.state.lock().subscriptions;
            subscriptions.remove(&uri);
            if asked.method == "resources/subscribe" {
                if subscriptions.len() >= MAX_SUBSCRIPTIONS {
                    let message =
                        format!("At most {MAX_SUBSCRIPTIONS} resources can be followed at once");
                    return Err(RpcError::invalid_params(message));
                }
                let held = self
                    .account
                    .reserve(uri.len() + URI_OVERHEAD)
                    .map_err(overloaded)?;
                subscriptions.insert(uri, held);
            }
        }
        self.forward(asked)
    }
}

impl Deployment {
    /// [`Self::mirrored_arguments`] for a tool as an aggregate names it. None if it is not this
    /// deployment's.
    pub fn mirrored_arguments_in_aggregate(&self, name: &str) -> Option<Vec<Mirrored>> {
        let prefix = Prefix::of(&self.name);
        split_name(name).filter(|(given, _)| *given == prefix.as_str())?;
        let catalog = self.release().catalog();
        let tool = catalog
            .tools
            .all()
            .iter()
            .find(|tool| prefix.name(&tool.name) == name)?;
        Some(tool.detail.mirrored.clone())
    }
}
