//! The docs stay true to the checkout and the binary.

use std::{fs, path::PathBuf};

use crate::harness::{Finished, checkout, files_under, vivarium};

/// Each page of the manual, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let plugins = fs::read_dir(checkout().join("plugins"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let readmes = plugins
        .chain(["", "conformance", "tests/clients"].map(|folder| checkout().join(folder)))
        .map(|folder| folder.join("README.md"));
    let paths = files_under(&checkout().join("docs"))
        .into_iter()
        .chain(readmes)
        .chain([checkout().join("CHANGELOG.md")]);
    let paths = paths
        .filter(|path| path.is_file() && path.extension().is_some_and(|ending| ending == "md"));
    paths
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// A page's prose, or else its fenced blocks.
fn parts(page: &str, fenced: bool) -> impl Iterator<Item = &str> {
    page.split("\n```").skip(fenced.into()).step_by(2)
}

/// As GitHub makes them of headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = parts(page, false)
        .flat_map(str::lines)
        .filter(|line| line.starts_with('#'));
    let words = headings.map(|line| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
    });
    words
        .map(|words| words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_in_the_index() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let name = path.strip_prefix(checkout()).unwrap().to_str().unwrap();
        let listing = match name.strip_prefix("docs/") {
            Some("README.md") => Some(("README.md", name)),
            Some(link) => Some(("docs/README.md", link)),
            None => None,
        };
        if let Some((index, link)) = listing {
            let text = fs::read_to_string(checkout().join(index)).unwrap();
            if !text.contains(&format!("]({link})")) {
                broken.push(format!("{index} does not list {name}"));
            }
        }
        let links = parts(&page, false).flat_map(|prose| prose.split("](").skip(1));
        for link in links
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let has_anchor = || {
                anchors(&fs::read_to_string(&target).unwrap())
                    .iter()
                    .any(|found| found == anchor)
            };
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// With `--help` at its end a command does nothing, but an unknown command or flag before that
/// still fails.
#[tokio::test]
async fn every_command_in_a_shell_block_has_only_flags_that_exist() {
    let (mut checked, mut refused) = (0, Vec::new());
    for (path, page) in pages() {
        let blocks = parts(&page, true)
            .filter(|block| block.starts_with("sh"))
            .collect::<Vec<_>>()
            .join("\n");
        for line in blocks
            .replace("\\\n", " ")
            .lines()
            .filter_map(|line| line.strip_prefix("vivarium "))
        {
            let words = shlex::split(line).unwrap_or_else(|| panic!("{}: {line}", path.display()));
            let words = words
                .iter()
                .map(String::as_str)
                .take_while(|word| !["--", ">", "|", "&&", "&"].contains(word));
            let finished =
                Finished::of(&mut vivarium(&words.chain(["--help"]).collect::<Vec<_>>())).await;
            checked += 1;
            if !finished.status.success() {
                refused.push(format!("{}: {line}\n{}", path.display(), finished.stderr));
            }
        }
    }
    assert!(
        checked > 50 && refused.is_empty(),
        "of {checked}:\n{}",
        refused.join("\n")
    );
}
