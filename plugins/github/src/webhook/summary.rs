//! A delivery in words: a headline, a link, and what was written, quoted.
//!
//! Payloads vary by event and by action, so every member is optional.

use vivarium_sdk::serde_json::Value;

const LINE_CHARS: usize = 300;
const BODY_CHARS: usize = 2000;
const COMMITS: usize = 10;

/// Where other events keep their subject, when it is not under the event's own name.
const SUBJECTS: [&str; 12] = [
    "alert",
    "comment",
    "discussion",
    "pull_request",
    "issue",
    "forkee",
    "member",
    "team",
    "rule",
    "key",
    "deployment",
    "membership",
];

pub struct Summary {
    pub text: String,
    pub url: Option<String>,
    /// Of the issue or pull request.
    pub number: Option<u64>,
}

/// What follows the sender's name, the object that has the link, and the text to quote.
struct Deed<'a>(String, &'a Value, Option<String>);

impl Summary {
    pub fn of(kind: &str, payload: &Value) -> Self {
        let Deed(what, subject, quoted) = deed(kind, payload);
        let place = line(&payload["repository"]["full_name"])
            .or_else(|| line(&payload["organization"]["login"]));
        let sender = line(&payload["sender"]["login"]).unwrap_or("GitHub".into());
        let links = [
            &subject["html_url"],
            &payload["compare"],
            &payload["target_url"],
            &payload["repository"]["html_url"],
        ];
        let url = links.into_iter().find_map(line);
        let mut text = format!("[{}] {sender} {what}", place.as_deref().unwrap_or("GitHub"));
        if let Some(url) = &url {
            text += &format!("\n{url}");
        }
        if let Some(quoted) = quoted.filter(|quoted| !quoted.trim().is_empty()) {
            text += &format!("\n\n{}", quote(&quoted));
        }
        Self {
            text,
            url,
            number: thread(payload)["number"].as_u64(),
        }
    }
}

pub fn is_merge(kind: &str, payload: &Value) -> bool {
    kind == "pull_request"
        && payload["action"] == "closed"
        && payload["pull_request"]["merged"] == true
}

fn deed<'a>(kind: &str, payload: &'a Value) -> Deed<'a> {
    let action = words(&payload["action"]).unwrap_or("changed".into());
    let body = |subject: &Value| {
        subject["body"]
            .as_str()
            .filter(|_| action != "deleted")
            .map(String::from)
    };
    match kind {
        "issues" | "pull_request" => {
            let subject = thread(payload);
            let action = if is_merge(kind, payload) {
                "merged"
            } else {
                &action
            };
            let detail = [
                "/label/name",
                "/assignee/login",
                "/requested_reviewer/login",
                "/milestone/title",
            ];
            let what = format!(
                "{action} {}{}",
                name_thread(payload),
                aside(first(payload, &detail))
            );
            Deed(
                what,
                subject,
                body(subject)
                    .filter(|_| action == "opened" || payload["changes"]["body"].is_object()),
            )
        }
        "issue_comment" | "pull_request_review_comment" => {
            let comment = &payload["comment"];
            let verb = if action == "created" {
                "commented".into()
            } else {
                format!("{action} a comment")
            };
            Deed(
                format!(
                    "{verb} on {}{}",
                    name_thread(payload),
                    aside(line(&comment["path"]))
                ),
                comment,
                body(comment),
            )
        }
        "pull_request_review" => {
            let review = &payload["review"];
            let what = format!(
                "{action} a review of {}{}",
                name_thread(payload),
                aside(words(&review["state"]))
            );
            Deed(what, review, body(review))
        }
        "push" => push(payload),
        "release" => {
            let release = &payload["release"];
            let tag = line(&release["tag_name"]).unwrap_or_default();
            let name = line(&release["name"]).filter(|name| *name != tag);
            Deed(
                format!("{action} release {tag}{}", aside(name)),
                release,
                body(release),
            )
        }
        "workflow_run" => {
            let run = &payload["workflow_run"];
            let name =
                first(payload, &["/workflow_run/name", "/workflow/name"]).unwrap_or_default();
            let branch = line(&run["head_branch"])
                .map(|branch| format!(" on {branch}"))
                .unwrap_or_default();
            let state = words(&run["conclusion"]).unwrap_or(action);
            Deed(
                format!("ran workflow \"{name}\"{branch}: {state}"),
                run,
                None,
            )
        }
        _ => {
            let found = [kind]
                .into_iter()
                .chain(SUBJECTS)
                .map(|name| &payload[name])
                .find(|member| member.is_object());
            let subject = found.unwrap_or(payload);
            let names = [
                "/title",
                "/full_name",
                "/login",
                "/name",
                "/summary",
                "/context",
                "/environment",
                "/ref",
            ];
            let name = first(subject, &names)
                .map(|name| format!(" \"{name}\""))
                .unwrap_or_default();
            let action = words(&payload["action"])
                .map(|action| format!(": {action}"))
                .unwrap_or_default();
            let state = aside(first(subject, &["/conclusion", "/state"]));
            Deed(
                format!("caused the event {kind}{action}{name}{state}"),
                subject,
                body(subject),
            )
        }
    }
}

fn push(payload: &Value) -> Deed<'_> {
    let reference = line(&payload["ref"]).unwrap_or_default();
    let target = match reference.strip_prefix("refs/tags/") {
        Some(tag) => format!("tag {tag}"),
        None => format!(
            "branch {}",
            reference.strip_prefix("refs/heads/").unwrap_or(&reference)
        ),
    };
    let commits = payload["commits"].as_array().map_or(&[][..], Vec::as_slice);
    let verb = if payload["forced"] == true {
        "force-pushed"
    } else {
        "pushed"
    };
    let what = match commits.len() {
        _ if payload["deleted"] == true => format!("deleted {target}"),
        0 => format!("{verb} {target}"),
        1 => format!("{verb} 1 commit to {target}"),
        count => format!("{verb} {count} commits to {target}"),
    };
    let (earlier, latest) = commits.split_at(commits.len().saturating_sub(COMMITS));
    let mut log = if earlier.is_empty() {
        String::new()
    } else {
        format!("({} earlier)\n", earlier.len())
    };
    for commit in latest {
        let subject = commit["message"]
            .as_str()
            .and_then(|message| message.lines().next())
            .unwrap_or_default();
        log += &format!(
            "{:.7} {subject:.120}\n",
            commit["id"].as_str().unwrap_or_default()
        );
    }
    Deed(what, payload, Some(log))
}

fn thread(payload: &Value) -> &Value {
    payload.get("issue").unwrap_or(&payload["pull_request"])
}

fn name_thread(payload: &Value) -> String {
    let thread = thread(payload);
    let is_pull_request = payload["pull_request"].is_object() || thread["pull_request"].is_object();
    let number = thread["number"]
        .as_u64()
        .map(|number| format!(" #{number}"))
        .unwrap_or_default();
    let title = line(&thread["title"])
        .map(|title| format!(" \"{title}\""))
        .unwrap_or_default();
    format!(
        "{}{number}{title}",
        if is_pull_request {
            "pull request"
        } else {
            "issue"
        }
    )
}

fn aside(detail: Option<String>) -> String {
    detail
        .map(|detail| format!(" ({detail})"))
        .unwrap_or_default()
}

fn first(object: &Value, pointers: &[&str]) -> Option<String> {
    pointers
        .iter()
        .find_map(|pointer| line(object.pointer(pointer)?))
}

fn words(value: &Value) -> Option<String> {
    line(value).map(|name| name.replace('_', " "))
}

fn breaks_a_line(character: char) -> bool {
    (character.is_control() && character != '\t') || matches!(character, '\u{2028}' | '\u{2029}')
}

/// A string as one short line.
pub fn line(value: &Value) -> Option<String> {
    let text = value
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())?;
    Some(format!("{text:.LINE_CHARS$}").replace(breaks_a_line, " "))
}

/// Marks every line, so that a stranger's text cannot pass for a headline.
fn quote(text: &str) -> String {
    let text = text.trim();
    let kept = format!("{text:.BODY_CHARS$}");
    let mut lines: Vec<_> = kept
        .lines()
        .map(|line| format!("> {}", line.replace(breaks_a_line, " ")))
        .collect();
    if kept.len() < text.len() {
        lines.push(format!(
            "[cut: {} more characters]",
            text[kept.len()..].chars().count()
        ));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use vivarium_sdk::serde_json::json;

    use super::*;

    fn text(kind: &str, mut payload: Value) -> String {
        payload["repository"] = json!({"full_name": "o/r"});
        payload["sender"] = json!({"login": "u"});
        Summary::of(kind, &payload)
            .text
            .strip_prefix("[o/r] u ")
            .unwrap()
            .into()
    }

    #[test]
    fn each_kind_of_event_says_what_happened() {
        let pull = json!({"number": 2, "title": "T", "merged": true, "body": "old news"});
        for (kind, payload, expected) in [
            (
                "pull_request",
                json!({"action": "closed", "pull_request": pull}),
                "merged pull request #2 \"T\"",
            ),
            (
                "issues",
                json!({"action": "labeled", "issue": {"number": 1, "title": "T"}, "label": {"name": "bug"}}),
                "labeled issue #1 \"T\" (bug)",
            ),
            (
                "issue_comment",
                json!({"action": "created", "issue": {"number": 2, "pull_request": {}}, "comment": {"body": "B"}}),
                "commented on pull request #2\n\n> B",
            ),
            (
                "pull_request_review",
                json!({"action": "submitted", "pull_request": pull, "review": {"state": "changes_requested"}}),
                "submitted a review of pull request #2 \"T\" (changes requested)",
            ),
            (
                "push",
                json!({"ref": "refs/heads/a/b", "forced": true, "commits": [{"id": "0123456789", "message": "S\n\nB"}]}),
                "force-pushed 1 commit to branch a/b\n\n> 0123456 S",
            ),
            (
                "push",
                json!({"ref": "refs/tags/v1", "deleted": true}),
                "deleted tag v1",
            ),
            (
                "release",
                json!({"action": "published", "release": {"tag_name": "v1"}}),
                "published release v1",
            ),
            (
                "workflow_run",
                json!({"workflow_run": {"name": "CI", "head_branch": "main", "conclusion": "timed_out"}}),
                "ran workflow \"CI\" on main: timed out",
            ),
            (
                "label",
                json!({"action": "created", "label": {"name": "x"}}),
                "caused the event label: created \"x\"",
            ),
            (
                "unheard_of",
                json!({"action": 5, "issue": []}),
                "caused the event unheard_of",
            ),
        ] {
            assert_eq!(text(kind, payload), expected);
        }
    }

    #[test]
    fn a_strangers_text_cannot_start_a_line_of_its_own() {
        let issue = json!({"number": 1, "title": "a\n[o/r] b", "body": "c\r\n[o/r] d\r[o/r] e\u{2028}f\u{1b}"});
        let expected = "opened issue #1 \"a [o/r] b\"\n\n> c\n> [o/r] d [o/r] e f ";
        assert_eq!(
            text("issues", json!({"action": "opened", "issue": issue})),
            expected
        );
    }

    #[test]
    fn a_long_body_is_cut_between_characters() {
        assert_eq!(
            quote(&"é".repeat(2005)),
            format!("> {}\n[cut: 5 more characters]", "é".repeat(2000))
        );
    }
}
