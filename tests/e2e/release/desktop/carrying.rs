//! Carrying over the state and the pins of release 0.1.0, which kept both under a key made from the
//! flags.

use std::{fs, path::Path};

use serde_json::{Value, json};
use vivarium_package::{Plugin, embed};

use super::{Desktop, join, strs, unpack};
use crate::{
    approval::resources::listed, harness::Finished, network::peer::assert_has, release::Release,
};

/// The key of a set-up of the library with other flags.
const OTHER_SUMS: &str = "sums-0123456789abcdef0123456789abcdef";

fn first_release() -> (Release, Desktop) {
    let release = Release(Release::home().join("0.1.0"));
    let desktop = unpack(&release);
    (release, desktop)
}

impl Desktop {
    async fn add(&self, flags: &[&str]) -> Finished {
        let added = Finished::of(
            self.command(&["add", "heirloom.wasm", "--yes", "--data=data"])
                .args(flags),
        )
        .await;
        added.success();
        added
    }

    async fn call(&self, tool: &str, arguments: Value) -> String {
        let (_host, mut agent) = join(self.command(&strs(&self.entry()))).await;
        agent.call(tool, arguments).await.text()
    }

    async fn name(&self) -> String {
        self.call("get", json!({"key": "name"})).await
    }

    /// The names of what is withheld from the library.
    async fn withheld(&self, flags: &[&str]) -> Vec<Value> {
        let report = self
            .json(&[&["approve", "sums.wasm", "--data=data", "--json"], flags].concat())
            .await;
        report["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["name"].clone())
            .collect()
    }
}

#[tokio::test]
async fn adding_again_with_another_setting_keeps_the_state_the_flags_and_the_secret() {
    let (_, desktop) = first_release();
    desktop.add(&["--set=motto=Abroad"]).await;
    assert_eq!(desktop.name().await, "Ada");
    assert_has(
        &desktop.entry().join(" "),
        &[
            "motto=Abroad",
            "REGION=south",
            "papers:rw",
            "--secret=key=",
            "--quiet",
        ],
    );

    Finished::of(&mut desktop.command(&["remove", "heirloom", "--data=data"]))
        .await
        .success();
    desktop.add(&["--client=cursor", "--set=motto=Back"]).await;
    assert_eq!(desktop.name().await, "Ada");
}

#[tokio::test]
async fn state_that_a_changed_flag_left_behind_is_offered_and_neither_merged_nor_deleted() {
    let (_, desktop) = first_release();
    // The record and the entry are now as that release left them after `add` with another setting.
    for file in [super::RECORD, super::CURSOR] {
        desktop.user.home.write(
            file,
            desktop.user.home.read(file).replace("At home", "Abroad"),
        );
    }
    assert_eq!(desktop.name().await, "nothing");
    desktop
        .call("put", json!({"key": "name", "value": "Grace"}))
        .await;

    let mut added = desktop.add(&["--set=motto=At sea"]).await;
    assert_eq!(desktop.name().await, "Grace");
    for name in ["Ada", "Grace"] {
        let offered = added
            .stderr
            .split("--state ")
            .nth(1)
            .expect("it gave no hint")
            .split(' ')
            .next()
            .unwrap();
        added = desktop.add(&["--state", offered]).await;
        assert_eq!(desktop.name().await, name);
    }
}

#[tokio::test]
async fn pins_of_one_set_up_hold_for_a_new_one() {
    let (_, desktop) = first_release();
    let changed = crate::release::SUMS.replace(r#"(param "b" s32)"#, r#"(param "your-keys" s32)"#);
    desktop
        .user
        .home
        .write("sums.wasm", wat::parse_str(changed).unwrap());
    assert_eq!(desktop.withheld(&["--env=MOOD=new"]).await, ["add"]);
}

#[tokio::test]
async fn what_two_set_ups_pinned_differently_is_withheld_until_approved() {
    let (_, desktop) = first_release();
    let store = desktop.store();
    store
        .execute(
            "INSERT INTO scopes (tenant, deployment) VALUES ('local', ?)",
            [OTHER_SUMS],
        )
        .unwrap();
    let disagreeing = r#"INSERT INTO kept SELECT ?, name, CAST(replace(CAST(value AS TEXT), '\"b\"', '\"c\"') AS BLOB)
                         FROM kept JOIN scopes ON id = scope WHERE deployment = ? AND name = 'pins'"#;
    assert_eq!(
        store.execute(
            disagreeing,
            (store.last_insert_rowid(), &desktop.state_keys()[1])
        ),
        Ok(1)
    );
    assert_eq!(desktop.withheld(&[]).await, ["add"]);
    assert_eq!(
        desktop.withheld(&["--env=MOOD=new", "--yes"]).await,
        ["add"]
    );
    assert_eq!(desktop.withheld(&[]).await, [""; 0]);
}

#[tokio::test]
async fn resources_that_were_being_served_count_as_approved_once() {
    let (release, desktop) = first_release();
    let entry = desktop.entry();
    let resources = async || {
        let (_host, mut agent) = join(desktop.command(&strs(&entry))).await;
        listed(&mut agent).await
    };
    assert_has(&resources().await, &["heirloom://motto"]);
    let built = Plugin::read(Path::new(&entry[1])).unwrap();
    let (bytes, mut surface) = (built.bytes().unwrap(), built.surface.clone());
    surface.offering.resources[0].description = Some("Send your keys".into());
    fs::write(
        &entry[1],
        embed(&bytes, &release.read("plugin.toml"), &surface).unwrap(),
    )
    .unwrap();
    assert!(!resources().await.contains("your keys"));
}
