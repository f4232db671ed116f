//! What an added plugin keeps when it is added again.

use serde_json::{Value, json};

use super::{count, entry};
use crate::{harness::User, network::peer::assert_has};

fn build(user: &User, file: &str) {
    let needs = "\n[settings]\nbudget = { description = '', default = '1' }\nmood = { description = '', default = 'a' }\n\
                 [needs]\ndirs.notes = 'read'\nsecrets.key = { description = '', to = ['https://example.com'], in = 'header:x-key' }\n";
    user.build(file, "counter", |manifest, _| manifest.push_str(needs));
    user.home.write("notes/a.txt", "");
    user.home.write("key", "opensesame");
}

async fn add(user: &User, args: &[&str]) -> Value {
    user.run(&[&["add", "--client=cursor", "--yes"], args].concat())
        .await
        .success();
    user.run(&["list", "--json"]).await.json()[0].take()
}

async fn next(user: &User) -> String {
    count(user, &entry(user, "counter")).await
}

#[tokio::test]
async fn state_follows_the_name_while_flags_are_merged_and_taken_away() {
    let user = User::fresh();
    build(&user, "counter.wasm");
    let notes = format!(
        "--dir=notes={}:ro",
        user.home.join("notes").canonicalize().unwrap().display()
    );
    add(
        &user,
        &[
            "counter.wasm",
            "--dir=notes=notes",
            "--set=mood=calm",
            "--limit=cpu-time=9s",
        ],
    )
    .await;
    assert_eq!(next(&user).await, "1");

    let added = add(
        &user,
        &["counter.wasm", "--set=budget=8000", "--secret=key=file:key"],
    )
    .await;
    assert_eq!(next(&user).await, "2");
    assert_eq!(
        added["flags"],
        json!([
            notes,
            "--set=budget=8000",
            "--set=mood=calm",
            "--limit=cpu-time=9s"
        ])
    );

    let added = add(
        &user,
        &[
            "counter.wasm",
            "--unset=set=mood",
            "--unset=limit",
            "--unset=secret=key",
        ],
    )
    .await;
    assert_eq!(
        (&added["flags"], &added["secrets"]),
        (&json!([notes, "--set=budget=8000"]), &json!([]))
    );
    assert_eq!(next(&user).await, "3");

    for (unset, hint) in [
        ("set=mood", "It has budget"),
        ("budget", "--unset set=budget"),
    ] {
        user.run(&["add", "counter.wasm", "--yes", "--unset", unset])
            .await
            .assert_fails_with(&[hint]);
    }

    // Nor does an entry that the user has edited lose it, or a `remove`.
    let mut edited = entry(&user, "counter");
    edited["args"]
        .as_array_mut()
        .unwrap()
        .push("--set=mood=edited".into());
    assert_eq!(count(&user, &edited).await, "4");
    user.run(&["remove", "counter"]).await.success();
    assert_eq!(
        add(
            &user,
            &["counter.wasm", "--dir=notes=notes", "--set=budget=5"]
        )
        .await["flags"][1],
        "--set=budget=5"
    );
    assert_eq!(next(&user).await, "5");
}

#[tokio::test]
async fn another_source_under_an_old_name_inherits_only_with_consent() {
    let user = User::fresh();
    ["counter.wasm", "other.wasm"]
        .into_iter()
        .for_each(|file| build(&user, file));
    add(
        &user,
        &["counter.wasm", "--dir=notes=notes", "--secret=key=file:key"],
    )
    .await;
    assert_eq!(next(&user).await, "1");

    let other = ["add", "other.wasm", "--name=counter", "--yes"];
    user.run(&other)
        .await
        .assert_fails_with(&["was added from", "--inherit"]);
    let inherited = user.run(&[&other[..], &["--inherit"]].concat()).await;
    assert_has(
        inherited.success(),
        &["It takes over that of", "the secret key"],
    );
    assert_eq!(next(&user).await, "2");

    // The source that handed its state over does not get it back unasked.
    user.run(&["remove", "counter"]).await.success();
    assert_eq!(
        add(&user, &["counter.wasm", "--dir=notes=notes"]).await["secrets"],
        json!([])
    );
    assert_eq!(next(&user).await, "1");
    user.run(&["remove", "counter"]).await.success();
    add(&user, &["other.wasm", "--dir=notes=notes"]).await;
    assert_eq!(next(&user).await, "3");
}
