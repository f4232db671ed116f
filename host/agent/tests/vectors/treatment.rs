//! The second implementation of a bulk-reference case: what our agent does with it.

use std::{collections::HashSet, path::Path, time::Duration};

use serde_json::{Value, json};
use vivarium_agent::{
    References,
    reference::{Block, Expiry, MAX_RECORDS, Saved},
};
use vivarium_protocol::Disposition;

use crate::{
    fixture::{Server, decode, expand},
    list, text,
    views::{Lanes, assert_hidden},
};

const OF_A_VIEW: [&str; 6] = [
    "stub",
    "hidden",
    "includes",
    "stubOrInlineBase64",
    "displayField",
    "cleanLabel",
];
const OF_A_FILE: [&str; 4] = [
    "decodedBase64",
    "digestVerified",
    "savedMime",
    "storageFromId",
];
const OTHERS: [&str; 9] = [
    "before",
    "after",
    "kind",
    "missingFields",
    "ok",
    "requests",
    "abortStream",
    "redirectSafe",
    "unchanged",
];
/// The format's own rule for when requests may be counted.
const QUIET: Duration = Duration::from_millis(100);

pub async fn check(case: &Value, file: &Value, corpus: &Path) {
    let elsewhere = Server::start(Value::Null, String::new()).await;
    let mut server = Server::start(case["response"].clone(), elsewhere.origin.clone()).await;
    let case = &expand(case, &server.origin, corpus);
    let (expect, token, blocks) = (
        &case["expect"],
        text(&file["fixtures"]["token"]),
        list(&case["blocks"]),
    );
    assert_known(expect, &[&OF_A_VIEW[..], &OF_A_FILE, &OTHERS].concat());
    ["before", "after"]
        .iter()
        .for_each(|stage| assert_known(&expect[stage], &OF_A_VIEW));
    check_parsing(&blocks[0], expect);

    let references = References::new(&server.origin.parse().unwrap(), Some(token)).unwrap();
    let before = Lanes::of(&references, blocks);
    before.check(case, "before");
    let (mut ok, mut requests) = (false, Some(0));
    match text(&case["operation"]) {
        "render" => {}
        "registry" => check_registry(&references, case),
        "fetch" => {
            ok = fetch(&references, before.id.as_deref().unwrap(), case).await;
            requests = expect["requests"].as_u64();
            let after = Lanes::of(&references, blocks);
            after.check(case, "after");
            assert!(expect["unchanged"] != true || before == after);
        }
        other => panic!("unknown operation {other}"),
    }

    if expect["abortStream"] == true {
        let sent = server
            .streamed
            .wait_for(Option::is_some)
            .await
            .unwrap()
            .unwrap();
        assert!(
            (1..case["response"]["stream"]["chunks"].as_u64().unwrap()).contains(&sent),
            "{sent} chunks"
        );
    }
    tokio::time::sleep(QUIET).await;
    let (at_origin, redirected) = (server.requests.lock(), elsewhere.requests.lock());
    assert!(
        requests.is_none_or(|count| count == at_origin.len() as u64),
        "{} requests",
        at_origin.len()
    );
    assert!(
        at_origin
            .iter()
            .all(|credential| *credential == Some(format!("Bearer {token}")))
    );
    if expect["redirectSafe"] == true {
        assert_eq!(at_origin.len(), 1);
        assert!(redirected.is_empty() && !ok || *redirected == [None]);
    }
}

fn assert_known(expect: &Value, known: &[&str]) {
    for (key, _) in expect.as_object().into_iter().flatten() {
        assert!(known.contains(&key.as_str()), "unknown expectation {key}");
    }
}

fn check_parsing(block: &Value, expect: &Value) {
    let block = Block::parse(block);
    let kind = match block {
        Block::Text(_) => "text",
        Block::Inline { .. } => "inline",
        Block::Reference(_) => "reference",
        Block::Invalid(_) => "invalid",
    };
    assert!(
        expect.get("kind").is_none_or(|expected| expected == kind),
        "{kind}"
    );
    for field in list(&expect["missingFields"]) {
        let Block::Reference(testimony) = &block else {
            panic!("the reference was lost")
        };
        assert_eq!(testimony.disposition, Some(Disposition::Never));
        let is_absent = match text(field) {
            "name" => testimony.name.is_none(),
            "mimeType" => testimony.mime_type.is_none(),
            "sizeBytes" => testimony.size_bytes.is_none(),
            "digest" => testimony.digest.is_none(),
            "expiresAt" => !matches!(testimony.expiry, Expiry::At(_)),
            other => panic!("unknown field {other}"),
        };
        assert!(is_absent, "{field} was kept");
    }
}

/// Returns whether it succeeded.
async fn fetch(references: &References, id: &str, case: &Value) -> bool {
    let (folder, expect) = (tempfile::tempdir().unwrap(), &case["expect"]);
    let outcome = references
        .fetch(id, folder.path(), case["maxBytes"].as_u64().unwrap())
        .await;
    let shown = outcome
        .as_ref()
        .map_or_else(ToString::to_string, |saved| format!("{saved:?}"));
    assert_hidden(&expect["hidden"], &shown);
    assert!(
        expect.get("ok").is_none_or(|ok| ok == outcome.is_ok()),
        "{shown}"
    );
    let saved = outcome.ok();
    assert_eq!(references.record(id).unwrap().saved, saved);
    let files: Vec<_> = folder
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(
        files,
        Vec::from_iter(saved.as_ref().map(|saved| saved.path.clone()))
    );
    match &saved {
        Some(saved) => check_file(saved, id, case),
        None => assert!(
            OF_A_FILE
                .iter()
                .all(|key| expect.get(key).is_none_or(|value| value == false)),
            "{shown}"
        ),
    }
    saved.is_some()
}

fn check_file(saved: &Saved, id: &str, case: &Value) {
    let (bytes, expect) = (std::fs::read(&saved.path).unwrap(), &case["expect"]);
    assert_eq!(saved.size, bytes.len() as u64);
    assert!(
        expect
            .get("decodedBase64")
            .is_none_or(|expected| decode(expected) == bytes)
    );
    assert!(
        expect
            .get("digestVerified")
            .is_none_or(|expected| expected == saved.verified)
    );
    assert!(
        expect
            .get("savedMime")
            .is_none_or(|expected| expected == saved.mime_type),
        "{}",
        saved.mime_type
    );
    if expect["storageFromId"] == true {
        let name = saved.path.file_name().unwrap().to_str().unwrap();
        assert!(
            name.starts_with(&format!("{id}.")) && !name.contains(['/', '\\']),
            "{name}"
        );
        assert!(!name.contains(text(&case["blocks"][0]["name"])), "{name}");
    }
}

fn check_registry(references: &References, case: &Value) {
    let (block, count) = (
        &case["blocks"][0],
        case["registrations"].as_u64().unwrap() as usize,
    );
    let register = |block: &Value| {
        Lanes::of(references, std::slice::from_ref(block))
            .id
            .unwrap()
    };
    let first = register(block);
    assert_eq!(register(block), first);
    assert!(count > MAX_RECORDS);
    let mut ids = HashSet::from([first.clone()]);
    for index in 0..count {
        assert!(ids.insert(register(
            &json!({"type": "resource", "uri": format!("{}/{index}", text(&block["uri"]))})
        )));
    }
    let again = register(block);
    assert!(!ids.contains(&again));
    assert_eq!(
        references.record(&again).unwrap().testimony.uri,
        text(&block["uri"])
    );
    for id in [&first, "ref_made_up"] {
        let error = references.record(id).unwrap_err().to_string();
        assert_eq!(error, "unknown reference");
        assert_hidden(&case["expect"]["hidden"], &error);
    }
}
