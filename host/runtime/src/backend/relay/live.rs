//! MCPL between a server and an agent. Each message is checked against the grant at the moment that
//! it passes.

use std::{pin::Pin, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::oneshot, time::timeout};
use vivarium_policy::{Denial, Name, Permit};
use vivarium_protocol::{
    Id, RpcError, code,
    json::{self, Object},
    jsonrpc::Params,
    mcpl::{Capability, tags},
};
use vivarium_store::{EventKind, NewEvent};

use super::{Members, Server, content, member, questions, read_member, set_member};
use crate::{
    Session,
    dispatch::admit,
    session::{
        hooks::admit_hook,
        request::{Outcome, raw, store_failure},
    },
};

/// For an agent to have room for a message, and then to answer it.
const FLOOR_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_PATIENCE: Duration = Duration::from_secs(600);

/// Held until a message has left, so that the agent sees the server's order.
pub(super) type Turns = Arc<tokio::sync::Mutex<()>>;
pub(super) type Answering = Pin<Box<dyn Future<Output = Outcome> + Send>>;

pub(super) fn now(outcome: Outcome) -> Answering {
    Box::pin(std::future::ready(outcome))
}

/// Takes out of an agent's message what the grant does not let the server see.
pub(super) fn admit_inward(
    permit: &Permit,
    method: &str,
    params: &mut Members,
) -> Result<(), RpcError> {
    let has = |capability| permit.capabilities().has(capability);
    let mut keep_only = |more: &[&str]| {
        params.retain(|key, _| {
            ["inferenceId", "conversationId", "turnIndex"]
                .iter()
                .chain(more)
                .any(|kept| kept == key)
        });
    };
    match method {
        "context/beforeInference" => {
            admit_hook(permit)?;
            if !has(Capability::Observe) {
                // A member that we do not know could hold the user's words as well.
                keep_only(&["model", "channels"]);
                set_member(params, "userMessage", Value::Null);
            }
        }
        "inference/lifecycle" if has(Capability::ModelInfo) => {
            keep_only(&["phase", "usage", "model"])
        }
        "inference/lifecycle" => keep_only(&["phase", "usage"]),
        "state/rollback" => admit(permit, None, Some(&feature_set(params)?))?,
        _ => {}
    }
    Ok(())
}

/// Keeps each injection whose position the grant allows now.
pub(super) fn admit_outward(
    session: &Session,
    permit: &Permit,
    method: &str,
    result: &mut Members,
) -> Result<(), RpcError> {
    if method != "context/beforeInference" {
        return Ok(());
    }
    admit_hook(permit)?;
    let is_enabled = permit.enables(read_member::<String>(result, "featureSet")?.as_deref());
    let mut injections: Vec<Object> = read_member(result, "contextInjections")?.unwrap_or_default();
    injections.retain(|injection| {
        let capability = match injection.get("position").and_then(Value::as_str) {
            Some("system") => Capability::InjectSystem,
            Some("beforeUser") => Capability::InjectBeforeUser,
            Some("afterUser") => Capability::InjectAfterUser,
            _ => {
                session.deployment.warn(
                    "Left out an injection whose `position` is not system, beforeUser or afterUser",
                );
                return false;
            }
        };
        let dropped = |denial: &Denial| {
            session
                .deployment
                .drop_injection(&session.subscriber, denial)
        };
        is_enabled
            && permit
                .require_capability(capability)
                .inspect_err(dropped)
                .is_ok()
    });
    set_member(result, "contextInjections", injections);
    Ok(())
}

fn feature_set(params: &Members) -> Result<Name, RpcError> {
    member(params, "featureSet")
        .ok_or_else(|| RpcError::invalid_params("Invalid params: `featureSet` must be a name"))
}

/// Checks a capability, on behalf of the message's feature set if it names one.
fn require(permit: &Permit, capability: Capability, params: &Members) -> Result<(), RpcError> {
    let needs_set = matches!(
        capability,
        Capability::PushEvents | Capability::InferenceRequest
    );
    let name = (needs_set || params.contains_key("featureSet"))
        .then(|| feature_set(params))
        .transpose()?;
    admit(permit, Some(capability), name.as_ref())?;
    let denied = |denial| {
        RpcError::new(code::CAPABILITY_DENIED, denial)
            .with_data(json!({"capability": capability.path()}))
    };
    name.map_or(Ok(()), |name| {
        permit.require(capability, &name).map_err(denied)
    })
}

impl Session {
    /// Each session has its own server, so the event is for this session's subscriber alone.
    pub(super) async fn push_for_server(&self, mut params: Members) -> Outcome {
        let ticket = self.authority.ticket();
        require(&ticket.term.permit, Capability::PushEvents, &params)?;
        let feature_set = feature_set(&params)?.to_string();
        // A server's own ids would repeat after a restart, and agents drop what they take for a
        // duplicate.
        params.retain(|key, _| !matches!(key.as_str(), "featureSet" | "eventId" | "timestamp"));
        content::screen_members(&mut params, None)?;
        // The outbox reads the whole of it again, when there is nobody left to tell that it cannot.
        for key in params.keys().filter(|key| *key != "payload") {
            read_member::<Value>(&params, key)?;
        }
        let payload: Value = member(&params, "payload").unwrap_or_default();
        if !payload["content"]
            .as_array()
            .is_some_and(|blocks| blocks.iter().all(Value::is_object))
        {
            return Err(RpcError::invalid_params(
                "Invalid params: `payload.content` must be a list of content blocks",
            ));
        }
        if params.contains_key("tags") {
            let given = member(&params, "tags")
                .ok_or_else(|| RpcError::invalid_params("`tags` must be a list of strings"))?;
            set_member(
                &mut params,
                "tags",
                tags::normalize(given).map_err(RpcError::invalid_params)?,
            );
        }
        if let Err(reached) = self.deployment.enclosure.charge_event() {
            self.deployment.warn(reached);
            return raw(json!({"accepted": false, "reason": reached.to_string()}));
        }
        let (to, body) = (Some((*self.subscriber).clone()), json::to_string(&params));
        let event = NewEvent {
            kind: EventKind::Push,
            feature_set,
            to,
            body,
            blobs: Vec::new(),
        };
        let mut transaction = self.deployment.scope.begin();
        // In a task of its own, so that a receipt waits for the commit even if the server is
        // stopped meanwhile.
        let committing = tokio::spawn(async move {
            let _ticket = ticket;
            transaction.push(event).await?;
            transaction.commit().await
        });
        committing
            .await
            .map_err(RpcError::internal)?
            .map_err(store_failure)?;
        raw(json!({"accepted": true}))
    }

    /// Passes on a piece of an inference that the server asked for.
    pub(in crate::session) fn stream_to_server(
        self: &Arc<Self>,
        params: Params<'_>,
    ) -> Result<(), RpcError> {
        admit(
            &self.authority.permit(),
            Some(Capability::InferenceStreaming),
            None,
        )?;
        let (mut params, server): (Object, _) =
            (params.parse()?, self.proxy.servers.lock().last().cloned());
        let ours = params.get("requestId").and_then(Value::as_u64);
        let its = server
            .zip(ours)
            .and_then(|(server, ours)| server.inferences.lock().get(&ours).cloned());
        let its =
            its.ok_or_else(|| RpcError::invalid_params("no streaming request has that id"))?;
        params.insert("requestId".into(), json!(its));
        self.tell_server("inference/chunk", params.into());
        Ok(())
    }
}

impl Server {
    /// Passes one of the server's MCPL messages to the agent, always as a request.
    pub fn speak(
        self: &Arc<Self>,
        session: &Arc<Session>,
        id: Option<Id>,
        method: &str,
        mut params: Members,
        turns: &Turns,
    ) -> Result<Answering, RpcError> {
        let capability = match method {
            "inference/request" => Capability::InferenceRequest,
            "model/info" => Capability::ModelInfo,
            "channels/register" | "channels/changed" | "channels/list" => {
                Capability::ChannelsRegister
            }
            "channels/incoming" => Capability::ChannelsIncoming,
            _ => return Err(RpcError::method_not_found(method)),
        };
        let is_inference = capability == Capability::InferenceRequest;
        let needs_streaming = is_inference
            && params
                .get("stream")
                .is_some_and(|stream| stream.get() != "false");
        let check = move |permit: &Permit, params: &Members| {
            require(permit, capability, params)?;
            admit(
                permit,
                needs_streaming.then_some(Capability::InferenceStreaming),
                None,
            )
        };
        check(&session.authority.permit(), &params)?;
        if is_inference
            && self
                .waiting
                .lock()
                .requests
                .values()
                .any(|waiter| waiter.method == "context/beforeInference")
        {
            return Err(RpcError::new(
                code::CAPABILITY_DENIED,
                "A server cannot ask for inference while its hook runs",
            ));
        }
        let messages =
            member::<Vec<serde::de::IgnoredAny>>(&params, "messages").filter(|_| !is_inference);
        (0..messages.map_or(1, |messages| messages.len().max(1)))
            .try_for_each(|_| session.deployment.enclosure.charge_event())
            .map_err(|reached| RpcError::new(code::OVERLOADED, reached))?;
        content::screen_members(
            &mut params,
            session.handshake.get().map(|handshake| &handshake.edge),
        )?;

        let (server, session, method, turns) = (
            self.clone(),
            session.clone(),
            method.to_owned(),
            turns.clone(),
        );
        Ok(Box::pin(async move {
            let (sender, answer) = oneshot::channel();
            let turn = turns.lock().await;
            let floor = timeout(FLOOR_PATIENCE, session.floor())
                .await
                .map_err(|_| questions::gone())?;
            check(&floor.ticket.term.permit, &params)?;
            let ours = {
                let mut inferences = server.inferences.lock();
                let ours = session
                    .peer
                    .request(floor.room, &method, params, move |answer| {
                        sender.send(answer.map(ToOwned::to_owned)).ok();
                    });
                inferences.retain(|_, id| server.asked.lock().contains_key(id));
                inferences.extend(id.filter(|_| needs_streaming).map(|id| (ours, id)));
                ours
            };
            drop((floor.ticket, turn));
            let pause = is_inference.then(|| questions::Pause::new(&server));
            let answer = timeout(ANSWER_PATIENCE, answer).await;
            drop(pause);
            server.inferences.lock().remove(&ours);
            // Behind the chunks that came before it.
            if needs_streaming {
                drop(session.proxy.lane.lock().await);
            }
            answer
                .ok()
                .and_then(Result::ok)
                .ok_or_else(questions::gone)?
        }))
    }
}
