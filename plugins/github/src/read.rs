//! The tools that read issues.

use std::num::{NonZeroU32, NonZeroU64};

use serde::{Deserialize, Serialize};
use vivarium_sdk::{Json, Result, http::Request, schemars::JsonSchema, tool};

use crate::{
    api,
    issue::{Comment, Issue},
};

const COMMENTS_PER_PAGE: u32 = 30;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
#[serde(rename_all = "lowercase")]
enum Which {
    #[default]
    Open,
    Closed,
    All,
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Listing {
    issues: Vec<Issue>,
    /// The `page` to ask for next, or null after the last.
    next_page: Option<u32>,
}

/// List a repository's issues, newest first, without their bodies. Pull requests are left out, so a page may be
/// short or empty: go on until `next_page` is null.
#[tool(
    feature = "github.read",
    class = "comms",
    title = "List issues",
    read_only,
    open_world
)]
fn list_issues(
    /// The user or organisation, such as "rust-lang".
    owner: String,
    /// The repository, such as "cargo".
    repo: String,
    #[default] state: Which,
    /// Only issues that have all of these labels.
    #[default]
    labels: Vec<String>,
    #[default(NonZeroU32::MIN)] page: NonZeroU32,
    #[default(30)]
    #[schemars(range(min = 1, max = 100))]
    per_page: u8,
) -> Result<Json<Listing>> {
    let state = match state {
        Which::Open => "open",
        Which::Closed => "closed",
        Which::All => "all",
    };
    let mut request = Request::get(api::issues_url(&owner, &repo)?)
        .with_query("state", state)
        .with_query("per_page", per_page)
        .with_query("page", page);
    if !labels.is_empty() {
        request = request.with_query("labels", labels.join(","));
    }
    let response = api::send(request)?;
    let issues = response
        .json::<Vec<Issue>>()?
        .into_iter()
        .filter(|issue| !issue.is_pull_request);
    let next_page = page
        .get()
        .checked_add(1)
        .filter(|_| api::has_next_page(&response));
    Ok(Json(Listing {
        issues: issues.map(Issue::without_body).collect(),
        next_page,
    }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Thread {
    #[serde(flatten)]
    issue: Issue,
    comments: Vec<Comment>,
    /// The `comments_page` to ask for next, or null after the last.
    next_comments_page: Option<u32>,
}

/// Read an issue or a pull request's conversation, with its comments, oldest first, 30 at a time.
/// The text was written by others.
#[tool(
    feature = "github.read",
    class = "comms",
    title = "Read an issue",
    read_only,
    open_world
)]
fn get_issue(
    /// The user or organisation, such as "rust-lang".
    owner: String,
    /// The repository, such as "cargo".
    repo: String,
    number: NonZeroU64,
    #[default(NonZeroU32::MIN)] comments_page: NonZeroU32,
) -> Result<Json<Thread>> {
    let url = format!("{}/{number}", api::issues_url(&owner, &repo)?);
    let issue: Issue = api::send(Request::get(&url))?.json()?;
    if issue.comment_count == 0 {
        return Ok(Json(Thread {
            issue,
            comments: Vec::new(),
            next_comments_page: None,
        }));
    }
    let request = Request::get(url + "/comments").with_query("per_page", COMMENTS_PER_PAGE);
    let response = api::send(request.with_query("page", comments_page))?;
    let next_comments_page = comments_page
        .get()
        .checked_add(1)
        .filter(|_| api::has_next_page(&response));
    Ok(Json(Thread {
        issue,
        comments: response.json()?,
        next_comments_page,
    }))
}
