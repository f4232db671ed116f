//! GitHub's REST API: addresses, the token, and failures in words.

use std::time::{SystemTime, UNIX_EPOCH};

use vivarium_sdk::{
    Error, ErrorKind, Result,
    http::{Client, Request, Response},
    serde_json::Value,
    settings,
};

/// A repository that has moved redirects. A page holds up to 100 bodies of 65,536 characters.
const CLIENT: Client = Client::new().follow_redirects(3).max_body(32 << 20);

/// The address of a repository's issues.
pub fn issues_url(owner: &str, repo: &str) -> Result<String> {
    let api = settings::parse::<String>("api")?;
    Ok(format!(
        "{}/repos/{}/{}/issues",
        api.trim_end_matches('/'),
        segment("owner", owner)?,
        segment("repo", repo)?
    ))
}

/// GitHub's names need no escaping, so text that would is not a name.
fn segment<'a>(what: &str, name: &'a str) -> Result<&'a str> {
    let name = name.trim();
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && name.len() <= 100 && !["", ".", ".."].contains(&name) {
        return Ok(name);
    }
    Err(Error::invalid(format_args!(
        "`{what}` is not a name on GitHub, which has only letters, digits, `.`, `_` and `-`. \
         For github.com/rust-lang/cargo, `owner` is rust-lang and `repo` is cargo"
    )))
}

/// Fails unless the status is 2xx.
pub fn send(request: Request) -> Result<Response> {
    let request = request
        .with_bearer(settings::secret("token")?)
        .with_header("accept", "application/vnd.github+json")
        .with_header("x-github-api-version", "2022-11-28")
        .with_header(
            "user-agent",
            concat!("vivarium-github/", env!("CARGO_PKG_VERSION")),
        );
    let response = CLIENT.send(request)?;
    if response.is_success() {
        return Ok(response);
    }
    Err(failure(
        &response,
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs(),
    ))
}

pub fn has_next_page(response: &Response) -> bool {
    response
        .header("link")
        .is_some_and(|links| links.contains("rel=\"next\""))
}

fn failure(response: &Response, now: u64) -> Error {
    let status = response.status;
    let body: Value = response.json().unwrap_or_default();
    let message = body["message"].as_str().unwrap_or_default();
    if let Some(seconds) = rate_limit_wait(response, message, now) {
        let words =
            format!("GitHub's rate limit is reached (HTTP {status}). Try again in {seconds} s");
        return Error::new(ErrorKind::Unavailable, words);
    }
    let mut words = format!("GitHub answered HTTP {status}");
    if !message.is_empty() {
        words += &format!(": {:.500}", message.trim_end_matches('.'));
    }
    for detail in body["errors"].as_array().into_iter().flatten().take(10) {
        let problem = detail
            .as_str()
            .or(detail["message"].as_str())
            .or(detail["code"].as_str())
            .unwrap_or("invalid");
        words += &match detail["field"].as_str() {
            Some(field) => format!("; {field:.100}: {problem:.300}"),
            None => format!("; {problem:.300}"),
        };
    }
    let (kind, advice) = match (status, response.header("x-accepted-github-permissions")) {
        (401, _) => (
            ErrorKind::Other,
            ". The operator must give a valid token, with --secret token=…".into(),
        ),
        (403, Some(needed)) => (ErrorKind::Other, format!(". The token needs {needed:.200}")),
        (404, _) => (
            ErrorKind::NotFound,
            ". Either it does not exist, or the token may not see it".into(),
        ),
        (400 | 422, _) => (ErrorKind::Invalid, String::new()),
        (500.., _) => (ErrorKind::Unavailable, ". It may work later".into()),
        _ => (ErrorKind::Other, String::new()),
    };
    Error::new(kind, words + &advice)
}

/// How many seconds GitHub asks us to wait. A minute is its advice when it names no time.
fn rate_limit_wait(response: &Response, message: &str, now: u64) -> Option<u64> {
    let number = |name| response.header(name)?.trim().parse::<u64>().ok();
    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    let named = number("retry-after").or(reset.map(|reset| reset.saturating_sub(now).max(1)));
    match response.status {
        403 if named.is_none() && !message.contains("rate limit") => None,
        403 | 429 => named.or(Some(60)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(status: u16, headers: &[(&str, &str)], body: &str) -> String {
        let response = Response::new(status).with_body(body);
        let response = headers.iter().fold(response, |response, (name, value)| {
            response.with_header(*name, *value)
        });
        failure(&response, 1000).to_string()
    }

    #[test]
    fn a_rate_limit_says_how_long_to_wait() {
        let spent = [
            ("x-ratelimit-remaining", "0"),
            ("x-ratelimit-reset", "1090"),
        ];
        assert!(words(403, &spent, "{}").ends_with("Try again in 90 s"));
        assert!(words(429, &[("retry-after", "7")], "").ends_with("Try again in 7 s"));
        assert!(
            words(403, &[], r#"{"message": "over a secondary rate limit"}"#)
                .ends_with("Try again in 60 s")
        );
    }

    #[test]
    fn a_missing_permission_is_not_taken_for_a_rate_limit() {
        let headers = [
            ("x-ratelimit-remaining", "12"),
            ("x-ratelimit-reset", "1090"),
            ("x-accepted-github-permissions", "issues=write"),
        ];
        let expected = "GitHub answered HTTP 403: Not for you. The token needs issues=write";
        assert_eq!(
            words(403, &headers, r#"{"message": "Not for you"}"#),
            expected
        );
    }

    #[test]
    fn a_body_that_is_not_json_leaves_the_status() {
        assert_eq!(
            words(502, &[], "<html>"),
            "GitHub answered HTTP 502. It may work later"
        );
    }
}
