//! Trying a tool.

use std::time::Instant;

use maud::{Markup, html};
use serde_json::{Value, json};
use utoipa_axum::routes;
use vivarium_control::Right;
use vivarium_gateway::Routes;

use crate::{
    answer::{Answer, Next},
    arguments,
    fields::Fields,
    tool_session::ToolSession,
    visitor::{Visitor, with_query},
    widgets::{Tone, badge, empty, form, shown},
};

const MOST_CHARS: usize = 60_000;
/// The kinds of image that are shown. SVG is not among them, since it is a document.
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(tools, call))
}

fn name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

#[utoipa::path(get, path = "/console/t/{tenant}/d/{name}/tools")]
async fn tools(visitor: Visitor) -> Answer {
    let view = visitor.view(Right::Call).await?;
    let listed = async { ToolSession::open(&visitor).await?.tools().await }.await;
    let tools = listed.as_deref().unwrap_or_default();
    let chosen = tools
        .iter()
        .find(|tool| name(tool) == visitor.query.get("tool"))
        .or(tools.first());
    let body = html! {
        @if let Some(chosen) = chosen {
            div.picker {
                nav.card aria-label="Tools" {
                    @for tool in tools {
                        a href=(with_query(&visitor.here("/tools"), &[("tool", name(tool))]))
                            aria-current=[(name(tool) == name(chosen)).then_some("true")] { (shown(name(tool))) }
                    }
                }
                (tool_card(&visitor, chosen))
            }
        } @else if let Err(problem) = &listed {
            div.card { div.empty { strong { "Its tools cannot be listed" } p { (shown(&problem.message)) } } }
        } @else {
            div.card { (empty("It offers no tools", "A tool is listed once the policy meets the needs of its feature set.")) }
        }
    };
    Ok(visitor.deployment_page(&view, "Tools", body))
}

fn tool_card(visitor: &Visitor, tool: &Value) -> Markup {
    let fields = html! { input type="hidden" name="tool" value=(name(tool)); (arguments::fields(&tool["inputSchema"])) };
    html! {
        section.card {
            header {
                div.title {
                    h2 { (shown(name(tool))) }
                    @if tool["annotations"]["readOnlyHint"] == true { (badge(Tone::Plain, "Says it only reads")) }
                    @else { (badge(Tone::Warn, "May change real data")) }
                }
                p.prose { (shown(tool["description"].as_str().unwrap_or_default())) }
            }
            (form(&visitor.here("/tools"), fields, "Run"))
        }
    }
}

#[utoipa::path(post, path = "/console/t/{tenant}/d/{name}/tools")]
async fn call(visitor: Visitor, fields: Fields) -> Answer<Next> {
    let session = ToolSession::open(&visitor).await?;
    let params = json!({"name": fields.get("tool"), "arguments": arguments::read(&fields)?});
    let began = Instant::now();
    let result = session
        .ask(vivarium_protocol::Method::CallTool, params)
        .await?;
    Ok(Next::Show(html! {
        div.result {
            div.title {
                (if result["isError"] == true { badge(Tone::Bad, "Failed") } else { badge(Tone::Good, "Succeeded") })
                span.quiet { (began.elapsed().as_millis()) " ms" }
            }
            @for block in result["content"].as_array().into_iter().flatten() { (content(block)) }
            details { summary { "The whole result" } (text(&format!("{result:#}"))) }
        }
    }))
}

fn content(block: &Value) -> Markup {
    match (
        block["text"].as_str(),
        block["mimeType"].as_str(),
        block["data"].as_str(),
    ) {
        (Some(words), ..) => text(words),
        (_, Some(kind), Some(data)) if PICTURES.contains(&kind) => {
            html! { img src={ "data:" (kind) ";base64," (data) } alt="A picture from the tool"; }
        }
        _ => text(&format!("{block:#}")),
    }
}

fn text(text: &str) -> Markup {
    let start = format!("{text:.MOST_CHARS$}");
    html! { pre tabindex="0" { (shown(&start)) } @if start.len() < text.len() { p.quiet { "The rest is left out." } } }
}
