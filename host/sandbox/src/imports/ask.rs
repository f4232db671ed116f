use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_protocol::{Block, Digest, Edge, Revision, json::Object, object, wellformed};
use vivarium_quota::Weigh as _;

use crate::{
    ErrorKind, Failure,
    bindings::ask::{self, Elicited, Kind},
    content,
    guest::Guest,
    members::{Members, assemble, assemble_checked},
};

const MAX_QUESTIONS: usize = 16;
const MAX_NAME_BYTES: usize = 128;

/// The agent behind a call that may ask, and what it has answered so far.
pub struct Respondent {
    pub edge: Edge,
    /// MCP's `ClientCapabilities`.
    pub capabilities: Arc<Value>,
    pub answers: BTreeMap<String, Answered>,
    /// Checks a form's content against its schema.
    pub validate: fn(&Value, &Value) -> Result<(), String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answered {
    /// The digest of the question. It is `None` if the agent gave the answer without being asked.
    pub question: Option<String>,
    /// The agent's result, or the message of its error.
    pub answer: Result<Object, String>,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub name: String,
    pub method: &'static str,
    pub params: Object,
    pub digest: String,
}

/// What a call has asked for and not had.
#[derive(Default)]
pub struct Wants {
    pub questions: Vec<Question>,
    /// The memory that the questions take.
    pub(crate) weight: usize,
    /// Client capabilities that the agent lacks.
    pub capabilities: Object,
    /// The call's error is for the client and not for the model.
    pub is_escalated: bool,
    /// The call was about to do what cannot be done twice, and must first have the turn.
    pub turn: bool,
}

impl Respondent {
    fn supports(&self, kind: Kind) -> bool {
        let revision = self.edge.revision;
        let elicitation = self
            .capabilities
            .get("elicitation")
            .and_then(Value::as_object);
        match kind {
            // A client that names no mode has forms.
            Kind::Form => {
                revision >= Revision::V2025_06_18
                    && elicitation.is_some_and(|modes| {
                        modes.contains_key("form") || !modes.contains_key("url")
                    })
            }
            Kind::Url => {
                revision >= Revision::V2025_11_25
                    && elicitation.is_some_and(|modes| modes.contains_key("url"))
            }
            Kind::Sample => self
                .capabilities
                .get("sampling")
                .is_some_and(Value::is_object),
            Kind::Roots => self.capabilities.get("roots").is_some_and(Value::is_object),
        }
    }
}

impl Guest {
    /// Returns the answer if there is one, and otherwise notes the question.
    fn answer(&mut self, kind: Kind, name: String, params: Object) -> Result<Members, Failure> {
        let (method, capability, detail) = match kind {
            Kind::Form => ("elicitation/create", "elicitation", json!({"form": {}})),
            Kind::Url => ("elicitation/create", "elicitation", json!({"url": {}})),
            Kind::Sample => ("sampling/createMessage", "sampling", json!({})),
            Kind::Roots => ("roots/list", "roots", json!({})),
        };
        self.note_file_changes();
        let call = self.call();
        let respondent = call
            .respondent
            .clone()
            .ok_or_else(|| unavailable("Only a tool, a prompt or a resource can ask"))?;
        if !respondent.supports(kind) {
            call.wants.capabilities.insert(capability.into(), detail);
            return Err(unavailable(format!(
                "This needs {capability}, which the client does not support"
            )));
        }
        let digest = Digest::of(json!([method, params]).to_string().as_bytes()).to_string();
        if let Some(known) = respondent
            .answers
            .get(&name)
            .filter(|known| known.question.as_ref().is_none_or(|asked| *asked == digest))
        {
            return known
                .answer
                .as_ref()
                .map(Members::of)
                .map_err(|message| unavailable(format!("The client would not answer: {message}")));
        }
        if call.has_effect {
            return Err(Failure::invalid(
                "A call cannot ask after it has changed a file, sent a request or committed: ask first",
            ));
        }
        let open = &mut call.wants.questions;
        match open.iter().find(|question| question.name == name) {
            Some(same) if same.digest == digest => {}
            Some(_) => {
                return Err(Failure::invalid(format!(
                    "Two questions have the name {name}"
                )));
            }
            None if name.is_empty()
                || name.len() > MAX_NAME_BYTES
                || open.len() >= MAX_QUESTIONS =>
            {
                return Err(Failure::invalid(format!(
                    "A call has at most {MAX_QUESTIONS} questions, with names of 1 to {MAX_NAME_BYTES} bytes"
                )));
            }
            None => {
                call.wants.weight += params.weight();
                open.push(Question {
                    name,
                    method,
                    params,
                    digest,
                });
            }
        }
        Err(unavailable(
            "The question has no answer yet; the call will run again with one",
        ))
    }

    fn elicited(
        &mut self,
        mut answer: Members,
        schema: Option<&Value>,
    ) -> Result<Elicited, Failure> {
        match (
            &*answer.text("action"),
            schema.zip(self.call().respondent.as_ref()),
        ) {
            ("accept", Some((schema, respondent))) => {
                let content = answer.take::<Object>("content").unwrap_or_default().into();
                (respondent.validate)(schema, &content).map_err(|cause| {
                    Failure::invalid(format!("The answer does not fit the form: {cause}"))
                })?;
                Ok(Elicited::Accepted(Some(content.to_string())))
            }
            ("accept", None) => Ok(Elicited::Accepted(None)),
            ("decline", _) => Ok(Elicited::Declined),
            ("cancel", _) => Ok(Elicited::Cancelled),
            _ => Err(Failure::invalid(
                "The client's answer needs an `action`: accept, decline or cancel",
            )),
        }
    }

    fn edge(&mut self) -> Option<Edge> {
        self.call()
            .respondent
            .as_ref()
            .map(|respondent| respondent.edge.clone())
    }
}

fn unavailable(message: impl ToString) -> Failure {
    Failure::new(ErrorKind::Unavailable, message)
}

/// Forms are flat, so that any client can draw them.
fn check_form(schema: &Value) -> Result<(), Failure> {
    let is_field = |field: &Value| match field["type"].as_str() {
        Some("array") => field["items"]
            .get("enum")
            .or(field["items"].get("anyOf"))
            .is_some(),
        kind => matches!(kind, Some("string" | "number" | "integer" | "boolean")),
    };
    let is_flat = schema["type"] == "object"
        && schema["properties"]
            .as_object()
            .is_some_and(|fields| fields.values().all(is_field));
    if !is_flat {
        return Err(Failure::invalid(
            "A form is an object of strings, numbers, booleans and lists of choices",
        ));
    }
    Ok(())
}
impl ask::Host for Guest {
    fn supports(&mut self, kind: Kind) -> bool {
        self.call()
            .respondent
            .as_ref()
            .is_some_and(|respondent| respondent.supports(kind))
    }

    fn elicit(
        &mut self,
        name: String,
        message: String,
        schema: String,
    ) -> Result<Elicited, Failure> {
        let schema = content::parse("A form's schema", &schema)?;
        check_form(&schema)?;
        let mut fields = schema["properties"].as_object().into_iter().flatten();
        if fields.any(|(_, field)| field["type"] == "array")
            && self
                .edge()
                .is_some_and(|edge| edge.revision < Revision::V2025_11_25)
        {
            return Err(unavailable(
                "A form with a list of choices needs MCP 2025-11-25, which the client does not speak",
            ));
        }
        let answer = self.answer(
            Kind::Form,
            name,
            object! { "message": message, "requestedSchema": schema },
        )?;
        self.elicited(answer, Some(&schema))
    }

    fn visit(&mut self, name: String, message: String, url: String) -> Result<Elicited, Failure> {
        let url = url::Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Failure::invalid("A page to visit needs an http or https address"))?;
        let mut params = object! { "mode": "url", "message": message, "url": url };
        if self
            .edge()
            .is_some_and(|edge| !edge.revision.is_stateless())
        {
            params.insert(
                "elicitationId".into(),
                format!("{}-{name}", self.call().id).into(),
            );
        }
        let answer = self.answer(Kind::Url, name, params)?;
        self.elicited(answer, None)
    }

    async fn sample(
        &mut self,
        name: String,
        sampling: ask::Sampling,
    ) -> Result<ask::Sampled, Failure> {
        let mut messages = Vec::new();
        for ask::SamplingMessage {
            role,
            content,
            extra,
        } in sampling.messages
        {
            let content::Blocks { mut blocks, blobs } = self.blocks(content).await?;
            if blocks.is_empty() || !blobs.is_empty() || !matches!(&*role, "user" | "assistant") {
                return Err(Failure::invalid(
                    "A message to sample from is inline content, from `user` or `assistant`",
                ));
            }
            if let Some(edge) = self.edge() {
                for block in &mut blocks {
                    if matches!(block, Block::Other(block) if block["type"] == "audio") {
                        edge.adapt(block);
                    }
                }
            }
            let takes_lists = self
                .edge()
                .is_some_and(|edge| edge.revision >= Revision::V2025_11_25);
            let rest = assemble_checked(object! { "role": role, "content": null }, extra)?;
            let contents = if takes_lists && blocks.len() > 1 {
                vec![json!(blocks)]
            } else {
                blocks.iter().map(|block| json!(block)).collect()
            };
            for content in contents {
                let mut message = rest.clone();
                message.insert("content".into(), content);
                messages.push(Value::Object(message));
            }
        }
        let uses_tools = wellformed::sampling(&messages).map_err(|mistake| {
            Failure::invalid(format!("In the messages to sample from, {mistake}"))
        })?;
        let params = object! { "messages": messages, "systemPrompt": sampling.system_prompt, "maxTokens": sampling.max_tokens };
        let mut params = assemble(params, sampling.extra)?;
        let declares = |member| {
            self.call()
                .respondent
                .as_ref()
                .is_some_and(|respondent| respondent.capabilities["sampling"].get(member).is_some())
        };
        let [has_tools, has_context] = ["tools", "context"].map(declares);
        if !has_tools
            && (uses_tools || params.contains_key("tools") || params.contains_key("toolChoice"))
        {
            self.call()
                .wants
                .capabilities
                .insert("sampling".into(), json!({"tools": {}}));
            return Err(unavailable(
                "This needs sampling with tools, which the client does not support",
            ));
        }
        params.retain(|key, _| has_context || key != "includeContext");
        let mut answer = self.answer(Kind::Sample, name, params)?;
        Ok(ask::Sampled {
            content: answer.content(),
            model: answer.text("model"),
            stop_reason: answer.take("stopReason"),
            extra: answer.extra(),
        })
    }

    fn roots(&mut self, name: String) -> Result<Vec<ask::Root>, Failure> {
        let roots = self
            .answer(Kind::Roots, name, Object::new())?
            .take::<Vec<Object>>("roots");
        let root = |root: &Object| {
            let mut root = Members::of(root);
            Some(ask::Root {
                uri: root.take("uri")?,
                name: root.take("name"),
                extra: root.extra(),
            })
        };
        roots
            .and_then(|roots| roots.iter().map(root).collect())
            .ok_or_else(|| Failure::invalid("The client's answer needs a list of `roots`"))
    }
}
