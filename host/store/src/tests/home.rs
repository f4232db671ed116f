use std::collections::BTreeMap;
use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use rand::{Rng as _, SeedableRng as _, rngs::StdRng};

use super::*;

async fn working_copy(setup: &Setup) -> (HomeCopy, PathBuf) {
    let folder = Scratch::open(setup.dir.path());
    let folder = folder.folder(&setup.scope).await.unwrap();
    let path = folder.path();
    let mut copy = HomeCopy::new(&setup.scope, folder);
    copy.synchronize(false).await.unwrap();
    (copy, path)
}

/// Every file's bytes, and None for each folder.
fn contents(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut all, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|it| it.unwrap().path()) {
            all.insert(
                path.strip_prefix(root).unwrap().into(),
                fs::read(&path).ok(),
            );
            folders.extend(path.is_dir().then_some(path));
        }
    }
    all
}

fn append(file: &Path, bytes: &[u8]) -> std::io::Result<()> {
    fs::File::options()
        .append(true)
        .open(file)?
        .write_all(bytes)
}

/// Tries one change, which may not be possible.
fn change(root: &Path, random: &mut StdRng) {
    let mut name =
        || root.join(["a", "b", "a/a", "a/b", "b/a", "a/a/a"][random.random_range(0..6)]);
    let (path, other) = (name(), name());
    let length = [0, 1, 10, 10, 300_000, (1 << 20) + 1][random.random_range(0..6)];
    let bytes = vec![random.random::<u8>(); length];
    let _ = match random.random_range(0..6) {
        0 | 1 => fs::write(path, bytes),
        2 => append(&path, &bytes),
        3 => fs::create_dir_all(path),
        4 => fs::rename(path, other),
        _ => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(path)),
    };
}

#[tokio::test]
async fn copies_agree_after_any_changes_and_an_empty_home_holds_no_blob() {
    let setup = Setup::new(ROOMY).await;
    let mut copies = [working_copy(&setup).await, working_copy(&setup).await];
    let mut random = StdRng::seed_from_u64(17);
    for round in 0..30 {
        let is_race = round % 2 == 1;
        for _ in 0..4 {
            change(&copies[0].1, &mut random);
            if is_race {
                change(&copies[1].1, &mut random);
            }
        }
        let written = contents(&copies[0].1);
        copies[0].0.synchronize(true).await.unwrap();
        copies[1].0.synchronize(is_race).await.unwrap();
        copies[0].0.synchronize(false).await.unwrap();
        let agreed = contents(&copies[0].1);
        assert!(agreed == contents(&copies[1].1), "round {round}");
        assert!(is_race || agreed == written, "round {round}");
        copies.swap(0, random.random_range(0..2));
    }
    assert!(contents(&working_copy(&setup).await.1) == contents(&copies[0].1));

    for path in copies[0].1.read_dir().unwrap().map(|it| it.unwrap().path()) {
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(path))
            .unwrap();
    }
    copies[0].0.synchronize(true).await.unwrap();
    until(async || setup.blobs() == 0).await;
}

#[tokio::test]
async fn of_two_changes_at_once_the_first_stays_and_additions_are_joined() {
    let setup = Setup::new(ROOMY).await;
    let (mut first, here) = working_copy(&setup).await;
    fs::write(here.join("log"), "start;").unwrap();
    fs::write(here.join("state"), "old").unwrap();
    first.synchronize(true).await.unwrap();
    let (mut second, there) = working_copy(&setup).await;
    for (root, text) in [(&here, "here;"), (&there, "there;")] {
        append(&root.join("log"), text.as_bytes()).unwrap();
        fs::write(root.join("state"), text).unwrap();
    }
    first.synchronize(true).await.unwrap();
    second.synchronize(true).await.unwrap();
    assert_eq!(second.take_overruled(), ["state"]);

    let (_third, last) = working_copy(&setup).await;
    assert_eq!(fs::read(last.join("log")).unwrap(), b"start;here;there;");
    assert_eq!(fs::read(last.join("state")).unwrap(), b"here;");
}
