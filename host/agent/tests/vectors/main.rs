//! Runs folders of MCPL vectors: ours, and the outside one that `VIVARIUM_VECTORS` names.
//!
//! `conformance/vectors/README.md` describes the formats.

mod digests;
mod fixture;
mod grants;
mod schema;
mod treatment;
mod uris;
mod views;

use std::{io::Write as _, panic::AssertUnwindSafe, path::Path};

use futures_util::FutureExt as _;
use serde_json::Value;

const CONFORMANCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conformance");

#[tokio::test]
async fn our_vectors_pass() {
    run(&Path::new(CONFORMANCE).join("vectors")).await;
}

#[tokio::test]
async fn outside_vectors_pass() {
    let folder = std::env::var_os("VIVARIUM_VECTORS").filter(|folder| !folder.is_empty());
    let folder = folder
        .expect("this test needs VIVARIUM_VECTORS; without it, `make test` leaves the test out");
    // Cargo runs tests in the crate's folder, which is not where anybody types a path.
    run(&Path::new(CONFORMANCE).join("..").join(folder)).await;
}

async fn run(folder: &Path) {
    let folder = folder
        .canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = std::fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "json")
    });
    paths.sort();
    assert!(!paths.is_empty(), "{} has no .json file", folder.display());
    let mut failed = Vec::new();
    for path in &paths {
        let file = &read(path);
        let cases = &file["cases"];
        match file["format"].as_str() {
            Some("mcpl-bulk-references-1") => {
                failed.extend(
                    each(path, "strict schema", cases, async |case| {
                        schema::check(case, path)
                    })
                    .await,
                );
                failed.extend(
                    each(path, "agent", cases, async |case| {
                        treatment::check(case, file, path).await
                    })
                    .await,
                );
            }
            Some("vivarium-mcpl-uris-1") => {
                failed.extend(each(path, "URI", cases, async |case| uris::check(case)).await)
            }
            Some("vivarium-mcpl-grants-1") => {
                failed.extend(
                    each(path, "grant", cases, async |case| grants::check(case, file)).await,
                );
            }
            None if file["sortVectors"].is_array() => {
                failed.extend(
                    each(path, "digest", &file["vectors"], async |case| {
                        digests::check(case, file)
                    })
                    .await,
                );
                failed.extend(
                    each(path, "sort", &file["sortVectors"], async |case| {
                        digests::check_sort(case)
                    })
                    .await,
                );
            }
            other => panic!("{} has the unknown format {other:?}", path.display()),
        }
    }
    assert!(failed.is_empty(), "these failed: {failed:#?}");
}

/// Runs every case, prints the count, and returns the names of those that panicked.
async fn each(path: &Path, kind: &str, cases: &Value, check: impl AsyncFn(&Value)) -> Vec<String> {
    let (cases, mut failed) = (list(cases), Vec::new());
    assert!(!cases.is_empty(), "{} has no {kind} cases", path.display());
    for case in cases {
        if AssertUnwindSafe(check(case)).catch_unwind().await.is_err() {
            failed.push(format!(
                "{kind}: {}",
                text(case.get("id").unwrap_or(&case["name"]))
            ));
        }
    }
    say(&format!(
        "{}: {kind}: {} of {} passed",
        path.display(),
        cases.len() - failed.len(),
        cases.len()
    ));
    failed
}

/// Unlike `eprintln!`, this shows when the test passes.
fn say(line: &str) {
    std::io::stderr()
        .write_all(format!("{line}\n").as_bytes())
        .unwrap();
}

fn read(path: &Path) -> Value {
    let text = std::fs::read_to_string(path).unwrap();
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

/// An absent list is empty.
fn list(value: &Value) -> &[Value] {
    if value.is_null() {
        &[]
    } else {
        value.as_array().unwrap()
    }
}
