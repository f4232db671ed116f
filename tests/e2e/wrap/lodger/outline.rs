//! A host starts without reading a large plugin file that it knows, and notices any change to one.

use std::fs::{self, File};

use serde_json::json;
use vivarium_package::Plugin;

use super::{ask, made};
use crate::harness::{Finished, Folder, Run, StdioHost, checkout, eventually, vivarium};

fn bytes_read(host: &StdioHost) -> usize {
    let counts = fs::read_to_string(format!("/proc/{}/io", host.process.id())).unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The lodger, with a description of the same length that starts with this word.
fn described(word: &[u8; 4]) -> Vec<u8> {
    let mut bytes = fs::read(made("lodger.wasm")).unwrap();
    let at = bytes.windows(11).rposition(|it| it == b"Does to its");
    bytes[at.unwrap()..][..4].copy_from_slice(word);
    bytes
}

#[tokio::test]
async fn a_known_file_is_read_only_when_the_cache_lacks_its_code_or_it_has_changed() {
    let folder = Folder::empty();
    let file = folder.write("lodger.wasm", described(b"Sees"));
    let (run, plugin) = (Run::file(&file), Plugin::read(&file).unwrap());
    let reads_it = async || {
        let mut host = run.stdio().await;
        assert_eq!(ask(&mut host, "args", json!({})).await, json!([]));
        bytes_read(&host) > plugin.size()
    };
    eventually("a start that leaves it unread", async || !reads_it().await).await;
    let attachment = format!("target/test-cache/{}.attached", plugin.digest.to_hex());
    fs::remove_file(checkout().join(attachment)).unwrap();
    assert!(reads_it().await);

    let modified = file.metadata().unwrap().modified().unwrap();
    fs::write(&file, described(b"Hums")).unwrap();
    File::open(&file).unwrap().set_modified(modified).unwrap();
    let mut host = run.stdio().await;
    host.tool_names().await;
    assert!(bytes_read(&host) > plugin.size());
    let inspected = Finished::of(vivarium(&["inspect", "--json"]).arg(&file)).await;
    let digest = Plugin::read(&file).unwrap().digest.to_hex();
    assert_eq!(inspected.json()["digest"], format!("sha256:{digest}"));
}
