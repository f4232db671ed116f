//! What a policy can say about a remote server, and about nothing else.

use super::OfferError;
use crate::{Manifest, Policy, SecretLocation};

/// The transport sets these, and those that start with `mcp-`, `proxy-` or `sec-`.
const RESERVED_HEADERS: [&str; 9] = [
    "accept",
    "connection",
    "content-length",
    "content-type",
    "host",
    "keep-alive",
    "last-event-id",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn check(manifest: &Manifest, policy: &Policy) -> Result<(), OfferError> {
    let unfit = |text: String| Err(OfferError::Remote(text));
    if !manifest.is_remote {
        if policy.headers.is_empty() {
            return Ok(());
        }
        return unfit("--header is for a remote server, and this plugin runs here".into());
    }
    for (is_given, what) in [
        (!policy.folders.is_empty(), "folder"),
        (!policy.env.is_empty(), "variable"),
        (!policy.args.is_empty(), "argument"),
    ] {
        if is_given {
            return unfit(format!(
                "a remote server takes no {what}. It takes --header, --secret and --secret-in"
            ));
        }
    }
    for (name, value) in &policy.headers {
        check_header(name)?;
        if name.eq_ignore_ascii_case("authorization") {
            let cure = "--secret token=env:VARIABLE";
            return unfit(format!("give the header {name} as a secret: {cure}"));
        }
        if !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return unfit(format!("the header {name} must be one line of ASCII"));
        }
    }
    for given in &policy.secret_places {
        match &given.place {
            SecretLocation::Header(name) => check_header(name)?,
            SecretLocation::Query(_) => {}
            _ => {
                return unfit(format!(
                    "--secret-in {given}: a remote server's secret goes in header:NAME or query:KEY"
                ));
            }
        }
    }
    Ok(())
}

fn check_header(name: &str) -> Result<(), OfferError> {
    let lower = name.to_ascii_lowercase();
    let has_reserved_start = ["mcp-", "proxy-", "sec-"]
        .iter()
        .any(|start| lower.starts_with(start));
    if has_reserved_start || RESERVED_HEADERS.contains(&&*lower) {
        return Err(OfferError::Remote(format!(
            "only the host sets the header {name}"
        )));
    }
    Ok(())
}
