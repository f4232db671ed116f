//! A released interface never changes. A later version of the package may add others, and comments
//! are free.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use super::Release;
use crate::harness::{Finished, Folder, Run, checkout, vivarium};

/// `vivarium:plugin`, and then the package that wrapped servers import.
pub async fn current() -> String {
    let attachment =
        fs::read_to_string(checkout().join("host/package/wrap/runtime/attachment.wit")).unwrap();
    format!(
        "{}\n{attachment}",
        Finished::of(&mut vivarium(&["wit"])).await.success()
    )
}

/// Each package's name, each whole interface, and each line of a world.
fn items(wit: &str) -> BTreeSet<String> {
    let (mut items, mut interface) = (BTreeSet::new(), None::<String>);
    for line in wit
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"))
    {
        match &mut interface {
            Some(_) if line == "}" => items.extend(interface.take()),
            Some(text) => text.extend([" ", line.trim()]),
            None if line.starts_with("interface ") => interface = Some(line.into()),
            None => drop(items.insert(line.trim().into())),
        }
    }
    items
}

#[tokio::test]
async fn released_wit_is_unchanged() {
    let now = items(&current().await);
    let package = |items: &BTreeSet<String>| {
        items
            .iter()
            .find(|item| item.starts_with("package vivarium:plugin@"))
            .unwrap()
            .clone()
    };
    assert!(
        package(&now).contains("@0.1."),
        "released plugins link only with a package whose version is 0.1.x"
    );
    for release in Release::all() {
        let then = items(&release.read("plugin.wit"));
        let lost: Vec<_> = then
            .difference(&now)
            .filter(|item| **item != package(&then))
            .collect();
        assert!(
            lost.is_empty(),
            "these have changed since {}: {lost:#?}",
            release.0.display()
        );
        let added: Vec<_> = now.difference(&then).collect();
        assert!(
            added.is_empty() || package(&now) != package(&then),
            "raise the package's version for {added:#?}"
        );
    }
}

/// The WIT can grow only because the patch number is no part of linking, for imports or for
/// exports.
#[tokio::test]
async fn plugin_links_with_a_host_that_has_another_patch_of_the_package() {
    let mut bytes = fs::read(Release::home().join("0.1.0/heirloom.wasm")).unwrap();
    let versions: Vec<_> = (0..bytes.len())
        .filter(|at| bytes[*at..].starts_with(b"@0.1.0"))
        .collect();
    assert!(versions.len() > 20);
    versions.into_iter().for_each(|at| bytes[at + 5] = b'9');
    let folder = Folder::empty();
    let mut host = Run::file(folder.write("heirloom.wasm", bytes))
        .flags(&["--set=motto=Onwards"])
        .stdio()
        .await;
    assert_eq!(
        host.call("get", json!({"key": "name"})).await.text(),
        "nothing"
    );
}
