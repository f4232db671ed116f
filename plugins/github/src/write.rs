//! The tools that change issues.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use vivarium_sdk::{
    Context as _, Error, Json, Result,
    http::Request,
    schemars::JsonSchema,
    serde_json::{Value, json},
    tool,
};

use crate::{
    api,
    issue::{Comment, Issue},
};

/// Sends the members that are not null: to GitHub, null means "clear it".
fn submit<T: DeserializeOwned>(request: Request, mut members: Value) -> Result<T> {
    if let Some(members) = members.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    if members == json!({}) {
        return Err(Error::invalid(
            "nothing to change: give a title, body, state, labels or assignees",
        ));
    }
    let response = api::send(request.with_json(&members)?)?;
    response.json().context(
        "GitHub's answer cannot be read; see whether the change was made before trying again",
    )
}

/// Open an issue. GitHub ignores labels and assignees unless the token may push to the repository.
#[tool(
    feature = "github.write",
    title = "Open an issue",
    class = "comms",
    destructive = false,
    open_world
)]
fn create_issue(
    /// The user or organisation, such as "rust-lang".
    owner: String,
    /// The repository, such as "cargo".
    repo: String,
    #[schemars(length(min = 1))] title: String,
    /// Markdown.
    body: Option<String>,
    labels: Option<Vec<String>>,
    /// Logins.
    assignees: Option<Vec<String>>,
) -> Result<Json<Issue>> {
    let members = json!({"title": title, "body": body, "labels": labels, "assignees": assignees});
    Ok(Json(
        submit::<Issue>(Request::post(api::issues_url(&owner, &repo)?), members)?.without_body(),
    ))
}

/// Comment on an issue or a pull request.
#[tool(
    feature = "github.write",
    title = "Comment on an issue",
    class = "comms",
    destructive = false,
    open_world
)]
fn comment_on_issue(
    /// The user or organisation, such as "rust-lang".
    owner: String,
    /// The repository, such as "cargo".
    repo: String,
    number: NonZeroU64,
    /// Markdown.
    #[schemars(length(min = 1))]
    body: String,
) -> Result<Json<Comment>> {
    let url = format!("{}/{number}/comments", api::issues_url(&owner, &repo)?);
    let mut comment: Comment = submit(Request::post(url), json!({"body": body}))?;
    comment.body = None;
    Ok(Json(comment))
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
#[serde(rename_all = "snake_case")]
enum State {
    Open,
    Closed,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
#[serde(rename_all = "snake_case")]
enum Reason {
    Completed,
    NotPlanned,
    Duplicate,
    Reopened,
}

/// Change, close or reopen an issue. What is left out stays as it is.
#[tool(
    feature = "github.write",
    title = "Change an issue",
    class = "comms",
    destructive,
    idempotent,
    open_world
)]
#[allow(
    clippy::too_many_arguments,
    reason = "the parameters are the tool's schema"
)]
fn update_issue(
    /// The user or organisation, such as "rust-lang".
    owner: String,
    /// The repository, such as "cargo".
    repo: String,
    number: NonZeroU64,
    title: Option<String>,
    /// Markdown. Replaces the whole body.
    body: Option<String>,
    state: Option<State>,
    /// Why `state` changes.
    state_reason: Option<Reason>,
    /// Replaces all of the labels.
    labels: Option<Vec<String>>,
    /// Logins. Replaces all of the assignees.
    assignees: Option<Vec<String>>,
) -> Result<Json<Issue>> {
    if state_reason.is_some() && state.is_none() {
        return Err(Error::invalid(
            "GitHub ignores `state_reason` without `state`; give both",
        ));
    }
    let url = format!("{}/{number}", api::issues_url(&owner, &repo)?);
    let members = json!({
        "title": title, "body": body, "state": state, "state_reason": state_reason,
        "labels": labels, "assignees": assignees,
    });
    Ok(Json(
        submit::<Issue>(Request::patch(url), members)?.without_body(),
    ))
}
