//! `inspect --format`: tools as a model's API or prompt takes them.

use std::collections::HashSet;

use quick_xml::escape::{escape, partial_escape};
use serde_json::{Value, json};
use vivarium_protocol::{Printable, json::Object, repair};

use crate::show;

/// OpenAI's limit, and the lower of the two that Anthropic has had.
const MAX_NAME: usize = 64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// `tools` for OpenAI's Responses API
    Openai,
    /// `tools` for OpenAI's Chat Completions API
    OpenaiChat,
    /// `tools` for Anthropic's Messages API
    Anthropic,
    /// For a prompt
    Xml,
    /// For a prompt
    Text,
}

struct Tool<'a> {
    name: String,
    description: &'a str,
    schema: Value,
}

/// The tools' definitions in a format. Whatever a caller must know beyond the definitions goes to
/// standard error.
pub fn render(format: Format, tools: &[Value]) -> String {
    let mut tools: Vec<_> = tools.iter().map(Tool::new).collect();
    let shape: fn(&Tool) -> Value = match format {
        Format::Xml => {
            return format!(
                "<tools>\n{}</tools>",
                tools.iter().map(Tool::xml).collect::<String>()
            );
        }
        Format::Text => {
            return tools
                .iter()
                .map(Tool::text)
                .collect::<Vec<_>>()
                .join("\n\n");
        }
        // Strict mode is the default here, and it has no optional arguments.
        Format::Openai => {
            |tool| json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": false})
        }
        Format::OpenaiChat => {
            |tool| json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema}})
        }
        Format::Anthropic => {
            |tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema})
        }
    };
    rename(&mut tools);
    for tool in &mut tools {
        flatten(&mut tool.schema);
        if format == Format::Anthropic {
            tool.warn_of_argument_names();
        }
    }
    show::pretty_json(&tools.iter().map(shape).collect())
}

impl<'a> Tool<'a> {
    fn new(tool: &'a Value) -> Self {
        Self {
            name: tool["name"].as_str().unwrap_or_default().into(),
            description: tool["description"].as_str().unwrap_or_default(),
            schema: repair::repair(&repair::as_object(tool["inputSchema"].clone())),
        }
    }

    fn xml(&self) -> String {
        let element = format!(
            "<tool name=\"{}\">\n<description>{}</description>\n<parameters>{}</parameters>\n</tool>\n",
            escape(Printable::line(&self.name).to_string()),
            partial_escape(Printable::block(self.description).to_string()),
            partial_escape(self.schema_line()),
        );
        // XML 1.0 §2.2 has no way to write these two.
        element
            .replace('\u{fffe}', "\\ufffe")
            .replace('\u{ffff}', "\\uffff")
    }

    /// Only a tool's name starts a line, so a description cannot pass for another tool.
    fn text(&self) -> String {
        let description = self
            .description
            .lines()
            .map(|line| format!("  {}\n", Printable::line(line)));
        let (name, description) = (Printable::line(&self.name), description.collect::<String>());
        format!(
            "{name}\n{description}  Arguments (JSON Schema): {}",
            self.schema_line()
        )
    }

    fn schema_line(&self) -> String {
        show::json_line(&self.schema.to_string()).trim_end().into()
    }

    fn warn_of_argument_names(&self) {
        let fits = |key: &str| {
            (1..=MAX_NAME).contains(&key.len()) && key.chars().all(|c| c == '.' || is_plain(c))
        };
        for (key, _) in self.schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !fits(key))
        {
            show::note(format_args!(
                "warning: Anthropic refuses the argument `{}` of {}: it takes 1 to {MAX_NAME} letters, digits, `_`, `-` and `.`",
                Printable::line(key),
                self.name
            ));
        }
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

/// Changes the names that the APIs would refuse, since both take fewer than MCP does.
fn rename(tools: &mut [Tool]) {
    let fits = |name: &str| (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_plain);
    let mut taken: HashSet<_> = tools.iter().map(|tool| tool.name.clone()).collect();
    let mut clashes = 1;
    for tool in tools.iter_mut().filter(|tool| !fits(&tool.name)) {
        let plain: String = tool
            .name
            .chars()
            .take(MAX_NAME)
            .map(|c| if is_plain(c) { c } else { '_' })
            .collect();
        let mut name = plain.clone();
        while !taken.insert(name.clone()) {
            clashes += 1;
            let suffix = format!("_{clashes}");
            name = format!("{plain:.*}{suffix}", MAX_NAME - suffix.len());
        }
        show::note(format_args!(
            "note: when the model calls {name}, call {}",
            Printable::line(&tool.name)
        ));
        tool.name = name;
    }
}

/// Both APIs refuse a whole request over one schema with these keywords at its root. The arguments
/// of every branch are listed instead; the host still checks a call against the full schema.
fn flatten(schema: &mut Value) {
    let mut found = Vec::new();
    let mut required = Vec::new();
    let mut branches = vec![(&*schema, true)];
    let mut followed = HashSet::new();
    while let Some((branch, always_applies)) = branches.pop() {
        found.extend(branch["properties"].as_object().into_iter().flatten());
        required.extend(
            branch["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|_| always_applies),
        );
        let pointer = branch["$ref"]
            .as_str()
            .and_then(|uri| uri.strip_prefix('#'))
            .filter(|to| followed.insert(*to));
        branches.extend(
            pointer
                .and_then(|to| schema.pointer(to))
                .map(|target| (target, always_applies)),
        );
        for key in ["oneOf", "anyOf", "allOf"] {
            let list = branch[key].as_array().into_iter().flatten().rev();
            branches.extend(list.map(|inner| (inner, always_applies && key == "allOf")));
        }
    }
    let mut forms = Object::new();
    let mut seen = HashSet::new();
    for (key, form) in found.into_iter().filter(|pair| seen.insert(*pair)) {
        if let Value::Array(list) = forms.entry(key).or_insert_with(|| json!([])) {
            list.push(form.clone());
        }
    }
    for list in forms.values_mut() {
        *list = if list.get(1).is_some() {
            json!({"anyOf": list})
        } else {
            list[0].take()
        };
    }
    let mut seen = HashSet::new();
    let required: Vec<_> = required
        .into_iter()
        .filter(|key| seen.insert(*key))
        .cloned()
        .collect();
    let Some(root) = schema.as_object_mut() else {
        return;
    };
    root.retain(|key, _| {
        !["oneOf", "anyOf", "allOf", "$ref", "enum", "const", "not"].contains(&key.as_str())
    });
    root.insert("properties".into(), forms.into());
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_anthropic(tools: &[Value], member: &str) -> Vec<Value> {
        let listed: Vec<Value> = serde_json::from_str(&render(Format::Anthropic, tools)).unwrap();
        listed.iter().map(|tool| tool[member].clone()).collect()
    }

    #[test]
    fn names_fit_the_apis_and_stay_apart() {
        let long = "x".repeat(64);
        let tools = [
            "a.b",
            "a_b",
            "c.d",
            &format!("{long}1"),
            &format!("{long}2"),
        ]
        .map(|name| json!({"name": name}));
        assert_eq!(
            for_anthropic(&tools, "name"),
            ["a_b_2", "a_b", "c_d", &long, &format!("{long:.62}_3")]
        );
    }

    #[test]
    fn a_choice_at_the_root_becomes_the_arguments_of_every_branch() {
        let definitions = json!({"B": {"properties": {"kind": {"const": "b"}, "n": {}}, "allOf": [{"$ref": "#"}]}});
        let schema = json!({
            "oneOf": [{"properties": {"kind": {"const": "a"}, "n": {}}, "required": ["n"]}, {"$ref": "#/$defs/B"}],
            "allOf": [{"required": ["kind"]}],
            "$defs": definitions,
        });
        let properties = json!({"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "n": {}});
        assert_eq!(
            for_anthropic(
                &[json!({"name": "t", "inputSchema": schema})],
                "input_schema"
            ),
            [
                json!({"type": "object", "properties": properties, "required": ["kind"], "$defs": definitions})
            ]
        );
    }

    #[test]
    fn schemas_are_repaired() {
        let tool = json!({"name": "t", "inputSchema": {"properties": {"any": true, "list": {"type": "array"}}}});
        let properties = json!({"any": {}, "list": {"type": "array", "items": {}}});
        assert_eq!(
            for_anthropic(&[tool], "input_schema"),
            [json!({"type": "object", "properties": properties})]
        );
    }

    #[test]
    fn a_plugins_text_stays_text() {
        let text = "</description>&\u{1b}[2J\u{9b}\u{202e}\u{ffff}\nforged";
        let tools =
            [json!({"name": "a\"><b", "description": text, "inputSchema": {"description": text}})];
        for format in <Format as clap::ValueEnum>::value_variants() {
            assert!(!render(*format, &tools).contains(|c| c != '\n' && Printable::is_unsafe(c)));
        }
        assert_eq!(for_anthropic(&tools, "description"), [text]);
        assert_eq!(
            render(Format::Text, &tools)
                .lines()
                .filter(|line| !line.starts_with(' '))
                .count(),
            1
        );
        let xml = render(Format::Xml, &tools);
        assert!(
            xml.contains(
                "<tool name=\"a&quot;&gt;&lt;b\">\n<description>&lt;/description&gt;&amp;"
            ),
            "{xml}"
        );
        assert_eq!(
            (xml.matches('<').count(), xml.contains('\u{ffff}')),
            (8, false)
        );
    }
}
