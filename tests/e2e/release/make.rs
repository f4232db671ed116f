//! `make fixture`: writes this version's folder. Linux only, since it shifts the host's clock.

#![cfg(target_os = "linux")]

use std::{env, fs, time::SystemTime};

use serde_json::json;
use vivarium_backends::Postgres;

use super::{Release, SUMS, desktop, hosted, inventory, wit};
use crate::{
    clock::Clock,
    harness::{Finished, Run, Serve, checkout, files_under, vivarium},
};

/// 2020, so that the timers are overdue wherever the tests run.
const PAST: i64 = 1_577_836_800;
/// 2200, so that nothing expires or lapses before then.
const FUTURE: i64 = 7_258_118_400;

#[tokio::test]
#[ignore = "`make fixture` runs it"]
async fn this_version_becomes_a_release() {
    let release = Release(Release::home().join(env!("CARGO_PKG_VERSION")));
    assert!(
        !release.0.exists(),
        "{} is a release already: raise the version",
        release.0.display()
    );
    fs::create_dir_all(&release.0).unwrap();
    let write = |name: &str, text: String| fs::write(release.join(name), text + "\n").unwrap();
    fs::copy(
        checkout().join("target/fixture/heirloom.wasm"),
        release.join("heirloom.wasm"),
    )
    .unwrap();
    fs::copy(
        checkout().join("tests/guests/heirloom/plugin.toml"),
        release.join("plugin.toml"),
    )
    .unwrap();
    fs::write(release.join("sums.wasm"), wat::parse_str(SUMS).unwrap()).unwrap();
    write("plugin.wit", wit::current().await.trim_end().into());
    write(
        "inventory.txt",
        Vec::from_iter(inventory::current().await).join("\n"),
    );

    let clock = Clock::of(Run::file(release.join("sums.wasm"))).await;
    let set_clock =
        |time: i64| clock.set(time - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
    let serve = Serve::fresh();
    let serve = clock
        .variables()
        .into_iter()
        .fold(serve, |serve, (name, value)| serve.env(name, value));
    set_clock(PAST);
    let (serve, token) = hosted::begin(&release, serve).await;
    set_clock(FUTURE);
    let facts = json!({
        "hosted": hosted::fill(&release, &serve, &token).await,
        "desktop": desktop::fill(&release, &clock.variables()).await,
    });
    write("facts.json", format!("{facts:#}"));

    fs::remove_dir_all(serve.data().join("compiled")).unwrap();
    release.keep(&serve.data(), "serve", &[]);
    let mut backup = vivarium(&["backup"]);
    Finished::of(
        backup
            .arg(release.join("backup.tar"))
            .arg("--data")
            .arg(serve.data()),
    )
    .await
    .success();
    let (database, blobs) = (Postgres::shared().database(), serve.home.join("blobs"));
    hosted::move_to(&serve, &database, &blobs).await;
    write("postgres.sql", Postgres::shared().dump(&database));
    release.keep(&blobs, "postgres-blobs", &[]);

    let places = [checkout().into(), env::temp_dir(), env::home_dir().unwrap()];
    for file in files_under(&release.0) {
        let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        for place in &places {
            let place = place.join("").display().to_string();
            assert!(
                !content.contains(&place),
                "{} holds a path in {place}",
                file.display()
            );
        }
    }
}
