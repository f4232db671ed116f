//! Calls that ask.

use vivarium_sdk::{
    Content, Result,
    ask::{self, Answer, Sample},
    call, prompt, resource,
    serde_json::{Value, json},
    store, tool,
};

use crate::library;

/// The host's interface with no SDK in between, since the SDK cannot build a malformed message.
mod bare {
    wit_bindgen::generate!({
        path: "../../../wit",
        inline: "package test:almanac; world bare { import vivarium:plugin/ask@0.1.1; }",
        world: "test:almanac/bare",
        generate_all,
    });
}

fn name_form(question: &str, message: &str) -> Result<String> {
    let schema =
        json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    Ok(match ask::form_with::<Value>(question, message, &schema)? {
        Answer::Accepted(form) => form["name"].as_str().unwrap_or_default().into(),
        Answer::Declined => "declined".into(),
        Answer::Cancelled => "cancelled".into(),
    })
}

/// Write a note, and then ask for a name. The question holds the note `topic` and the call's id.
#[tool]
fn enrol(id: String) -> Result<String> {
    library::write(&id, "enrolled")?;
    let topic: String = store::get("topic")?.unwrap_or_default();
    Ok(format!(
        "{} {}",
        name_form("who", &format!("{topic}{}", call::id()))?,
        call::id()
    ))
}

/// Ask the model and for the roots together, and then, as a task if told to, for two names in turn.
#[tool]
fn survey(#[default(false)] as_task: bool) -> Result<String> {
    let (sampled, roots) = (
        Sample::new("Say a word", 5).ask("word"),
        ask::roots("where"),
    );
    let mut answers = vec![sampled?.text()];
    answers.extend(roots?.into_iter().map(|root| root.uri));
    if as_task {
        call::become_task()?;
        answers.extend([name_form("first", "One")?, name_form("second", "Two")?]);
    }
    Ok(answers.join(" "))
}

/// Show this form.
#[tool]
fn form(schema: Value) -> Result<String> {
    Ok(format!(
        "{:?}",
        ask::form_with::<Value>("form", "Fill this in", &schema)?
    ))
}

/// Offer this page.
#[tool]
fn visit(url: String) -> Result<String> {
    Ok(format!("{:?}", ask::visit("page", "Have a look", &url)?))
}

/// Sample from a text and then these blocks, which come from the assistant and the user in turn. A list of
/// blocks is one message.
#[tool]
fn sample(blocks: Vec<Value>, extra: Value) -> Result<String> {
    let mut sample = Sample::new("Begin", 5).extra(&extra)?;
    for (index, turn) in blocks.iter().enumerate() {
        for (place, block) in turn
            .as_array()
            .map_or(std::slice::from_ref(turn), Vec::as_slice)
            .iter()
            .enumerate()
        {
            let block = Content::other(block)?;
            sample = match (place, index % 2) {
                (0, 0) => sample.assistant(block),
                (0, _) => sample.user(block),
                _ => sample.and(block),
            };
        }
    }
    Ok(sample.ask("model")?.text())
}

/// Sample from one message, which has this role and these blocks.
#[tool]
fn sample_as(role: String, blocks: Vec<Value>) -> Result<String> {
    use bare::vivarium::plugin::{ask, types};
    let content = blocks
        .iter()
        .map(|block| types::Content::Other(block.to_string()))
        .collect();
    let messages = vec![ask::SamplingMessage {
        role,
        content,
        extra: None,
    }];
    let sampled = ask::sample(
        "model",
        &ask::Sampling {
            messages,
            system_prompt: None,
            max_tokens: 5,
            extra: None,
        },
    );
    Ok(sampled
        .map_err(|error| vivarium_sdk::Error::other(error.message))?
        .model)
}

/// Never run out of questions.
#[tool]
fn nag() -> Result<()> {
    (0..u32::MAX).try_for_each(|round| ask::roots(&format!("again-{round}")).map(drop))
}

/// Ask only after adding a letter to a file.
#[tool]
fn ask_late() -> Result<()> {
    let before = std::fs::read_to_string("/desk/late").unwrap_or_default();
    std::fs::write("/desk/late", before + "x")?;
    ask::roots("where").map(drop)
}

/// The roots.
#[prompt]
fn locate() -> Result<String> {
    Ok(ask::roots("where")?
        .into_iter()
        .map(|root| root.uri)
        .collect())
}

/// The roots.
#[resource(uri = "almanac://here")]
fn here() -> Result<String> {
    locate()
}
