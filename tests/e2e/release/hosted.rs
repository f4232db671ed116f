//! What `serve` stored: as a data folder, as a backup, and in PostgreSQL.

mod check;
mod fill;
mod logs;
mod waiting;

use std::path::Path;

pub use fill::{begin, fill};

use super::Release;
use crate::harness::{Finished, Serve, vivarium};

const DIARY: &str = "acme/diary";
/// All but the timers', which stays off so that they wait.
const SETS: &[&str] = &[
    "heirloom.advice",
    "heirloom.hooks",
    "heirloom.news",
    "heirloom.notes",
    "heirloom.rooms",
    "heirloom.shop",
];
const SHOP_KEY: &str = "the shop's key";
const SIGNING_KEY: &str = "the courier's key";

/// Adds the release's `vivarium.toml`, with the files that it names.
fn configured(release: &Release, serve: Serve) -> Serve {
    serve.home.write(
        "etc/heirloom.wasm",
        std::fs::read(release.join("heirloom.wasm")).unwrap(),
    );
    serve
        .config(&release.read("vivarium.toml"))
        .env("CLERK_TOKEN", "the-clerk's-token")
}

fn with_data_folder(release: &Release) -> Serve {
    let serve = Serve::fresh();
    release.lend("serve", &serve.data(), &[]);
    serve
}

pub async fn move_to(serve: &Serve, database: &str, blobs: &Path) {
    let mut command = vivarium(&[
        "move",
        "--database",
        database,
        "--blobs",
        &format!("file://{}", blobs.display()),
    ]);
    Finished::of(command.arg("--data").arg(serve.data()))
        .await
        .success();
}

#[tokio::test]
async fn data_folder_opens_whole() {
    for release in Release::all() {
        check::whole(&release, with_data_folder(&release)).await;
    }
}

#[tokio::test]
async fn backup_restores_whole() {
    for release in Release::all() {
        let serve = Serve::fresh();
        serve.home.write("data/key", release.read("serve/key"));
        let mut restore = vivarium(&["restore"]);
        Finished::of(
            restore
                .arg(release.join("backup.tar"))
                .arg("--data")
                .arg(serve.data()),
        )
        .await
        .success();
        check::whole(&release, serve).await;
    }
}

mod postgres {
    use vivarium_backends::Postgres;

    use super::*;

    async fn check(release: &Release, serve: Serve, database: &str) {
        let blobs = format!("file://{}", serve.home.join("blobs").display());
        let serve = serve.flags(&["--database", database, "--blobs", &blobs]);
        check::whole(
            release,
            serve.env("VIVARIUM_KEY", release.read("serve/key")),
        )
        .await;
    }

    #[tokio::test]
    async fn data_folder_moves_whole() {
        for release in Release::all() {
            let (serve, database) = (Serve::fresh(), Postgres::shared().database());
            move_to(
                &with_data_folder(&release),
                &database,
                &serve.home.join("blobs"),
            )
            .await;
            check(&release, serve, &database).await;
        }
    }

    #[tokio::test]
    async fn database_opens_whole() {
        for release in Release::all() {
            let (serve, database) = (Serve::fresh(), Postgres::shared().database());
            Postgres::shared().load(&database, &release.join("postgres.sql"));
            release.lend("postgres-blobs", &serve.home.join("blobs"), &[]);
            check(&release, serve, &database).await;
        }
    }
}
