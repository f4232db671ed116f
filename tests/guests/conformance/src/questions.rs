//! Tools that ask the user, the model or the client.

use vivarium_sdk::{
    Context, Result,
    ask::{self, Answer, Kind, Sample},
    serde_json::{Value, json},
    tool,
};

/// Asks with a form that has one field.
fn field(question: &str, message: &str, name: &str, kind: &str) -> Result<Value> {
    let schema =
        json!({"type": "object", "properties": {name: {"type": kind}}, "required": [name]});
    let mut form: Value = ask::form_with(question, message, &schema)?
        .accepted()
        .context("The user gave no answer")?;
    Ok(form[name].take())
}

pub fn text_field(question: &str, message: &str, name: &str) -> Result<String> {
    Ok(field(question, message, name, "string")?
        .as_str()
        .unwrap_or_default()
        .into())
}

pub fn user_name() -> Result<String> {
    text_field("user_name", "What is your name?", "name")
}

fn greeting() -> Result<String> {
    Ok(Sample::new("Generate a greeting", 50)
        .ask("greeting")?
        .text())
}

fn roots() -> Result<String> {
    Ok(ask::roots("client_roots")?
        .into_iter()
        .map(|root| root.uri)
        .collect::<Vec<_>>()
        .join(", "))
}

/// Asks with a form, and says what the user did with it.
fn outcome(message: &str, schema: Value) -> Result<String> {
    Ok(match ask::form_with::<Value>("form", message, &schema)? {
        Answer::Accepted(content) => format!("action=accept, content={content}"),
        Answer::Declined => "action=decline".into(),
        Answer::Cancelled => "action=cancel".into(),
    })
}

/// Puts a prompt to the agent's model.
#[tool]
fn test_sampling(prompt: String) -> Result<String> {
    Ok(format!(
        "LLM response: {}",
        Sample::new(prompt, 100).ask("response")?.text()
    ))
}

/// Asks the user who they are.
#[tool]
fn test_elicitation(message: String) -> Result<String> {
    let properties = json!({"username": {"type": "string"}, "email": {"type": "string"}});
    let schema =
        json!({"type": "object", "properties": properties, "required": ["username", "email"]});
    Ok(format!("User response: {}", outcome(&message, schema)?))
}

/// Asks with a default for each kind of field.
#[tool]
fn test_elicitation_sep1034_defaults() -> Result<String> {
    let properties = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    let schema = json!({"type": "object", "properties": properties});
    Ok(format!(
        "Elicitation completed: {}",
        outcome("Check these values", schema)?
    ))
}

/// Asks with each way to offer a choice.
#[tool]
fn test_elicitation_sep1330_enums() -> Result<String> {
    let plain = json!({"type": "string", "enum": ["option1", "option2", "option3"]});
    let titled = |noun: &str| {
        [(1, "First"), (2, "Second"), (3, "Third")]
            .map(|(number, ordinal)| json!({"const": format!("value{number}"), "title": format!("{ordinal} {noun}")}))
    };
    let properties = json!({
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled("Option")},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["Option One", "Option Two", "Option Three"],
        },
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("Choice")}},
    });
    let schema = json!({"type": "object", "properties": properties});
    Ok(format!(
        "Elicitation completed: {}",
        outcome("Choose", schema)?
    ))
}

/// Cannot do without sampling.
#[tool]
fn test_missing_capability() -> Result<String> {
    greeting()
}

/// Asks the user's name.
#[tool]
fn test_streaming_elicitation() -> Result<String> {
    user_name()
}

/// Greets the user by name.
#[tool]
fn test_input_required_result_elicitation() -> Result<String> {
    Ok(format!("Hello, {}!", user_name()?))
}

/// Asks the agent's model a question.
#[tool]
fn test_input_required_result_sampling() -> Result<String> {
    Ok(Sample::new("What is the capital of France?", 100)
        .ask("capital_question")?
        .text())
}

/// Lists the client's roots.
#[tool]
fn test_input_required_result_list_roots() -> Result<String> {
    Ok(format!("Roots: {}", roots()?))
}

/// Asks for a confirmation. The host checks the request's state before this sees the answer.
#[tool]
fn test_input_required_result_request_state() -> Result<String> {
    Ok(format!(
        "state-ok: {}",
        field("confirm", "Please confirm", "ok", "boolean")?
    ))
}

/// Asks for a confirmation, so that a client has a state to alter.
#[tool]
fn test_input_required_result_tampered_state() -> Result<String> {
    test_input_required_result_request_state()
}

/// Asks three questions in one round.
#[tool]
fn test_input_required_result_multiple_inputs() -> Result<String> {
    let (name, greeting, roots) = (user_name(), greeting(), roots());
    Ok(format!("{} {} works in {}", greeting?, name?, roots?))
}

/// Asks two questions, one after the other.
#[tool]
fn test_input_required_result_multi_round() -> Result<String> {
    let name = text_field("step1", "Step 1: What is your name?", "name")?;
    let color = text_field("step2", "Step 2: What is your favorite color?", "color")?;
    Ok(format!("{name} likes {color}"))
}

/// Asks only what the client can answer.
#[tool]
fn test_input_required_result_capabilities() -> Result<String> {
    let answers = [
        ask::supports(Kind::Form).then(user_name),
        ask::supports(Kind::Sample).then(greeting),
        ask::supports(Kind::Roots).then(roots),
    ];
    Ok(format!(
        "Answers: {:?}",
        answers.into_iter().flatten().collect::<Result<Vec<_>>>()?
    ))
}
