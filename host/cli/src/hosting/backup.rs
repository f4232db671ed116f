//! `vivarium backup` and `vivarium restore`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use vivarium_control::Keyring;
use vivarium_server::{
    Signals,
    paths::{KEY_FILE, data_folder},
};
use vivarium_store::{Copied, Store, Unpacked};

use crate::{flags::StorageFlags, show};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The archive to write. An earlier one is replaced only by a whole new one
    file: PathBuf,
    /// The host's data folder [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    storage: StorageFlags,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// An archive from `vivarium backup`
    file: PathBuf,
    /// A new or empty data folder [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The key that the host had; VIVARIUM_KEY replaces it [default: key in the data folder]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    storage: StorageFlags,
}

pub async fn backup(args: BackupArgs) -> Result<ExitCode> {
    let file = args.file;
    let data = data_folder(args.data)?;
    let storage = args.storage.storage();
    let exists = storage.location(&data)?.database.is_some() || Store::exists_in(&data);
    ensure!(
        exists,
        "{} holds no store. Give the --data or --database that the host has",
        data.display()
    );
    ensure!(
        !file.is_dir(),
        "{0} is a folder. Name a file, such as {0}/vivarium.tar",
        file.display()
    );
    ensure!(
        !vivarium_runtime::resolve(&file).starts_with(vivarium_runtime::resolve(&data)),
        "{} is in the data folder, and would be lost with it. Name a file elsewhere",
        file.display()
    );
    until_signal(async {
        let store = storage.open(&data).await?;
        let copied = store.back_up(&file).await;
        store.close().await;
        let Copied { rows, blobs, .. } =
            copied.with_context(|| format!("cannot back up to {}", file.display()))?;
        let size = HumanBytes(fs::metadata(&file)?.len());
        Ok(format!(
            "Wrote {} ({size}): {rows} rows and {blobs} blobs. The key is not in it",
            file.display()
        ))
    })
    .await
}

pub async fn restore(args: RestoreArgs) -> Result<ExitCode> {
    let file = args.file;
    let data = data_folder(args.data)?;
    let target = args.storage.storage().location(&data)?;
    let key_file = args.key_file.unwrap_or_else(|| data.join(KEY_FILE));
    require_empty(&data, &key_file)?;
    let keyring = Keyring::find(&key_file)?;
    until_signal(async {
        let unpacked = Unpacked::open(&file, &data).await?;
        keyring
            .require_fit(&unpacked.store)
            .await
            .context("a backup has no key in it, so nothing was restored")?;
        unpacked.install(&target).await?;
        Ok(format!(
            "Restored {}. Start `vivarium serve` with the same storage and key",
            file.display()
        ))
    })
    .await
}

/// Refuses a data folder that holds more than the key, and the `lost+found` of a file system's
/// root.
fn require_empty(data: &Path, key_file: &Path) -> Result<()> {
    if !data.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(data).with_context(|| format!("cannot read {}", data.display()))? {
        let path = entry?.path();
        if !path.ends_with("lost+found")
            && vivarium_runtime::resolve(&path) != vivarium_runtime::resolve(key_file)
        {
            let data = data.display();
            let name = path.file_name().unwrap_or_default().display();
            bail!(
                "{data} is not empty: it has {name}\n  Move it aside, or name a new folder with --data."
            );
        }
    }
    Ok(())
}

/// Does the work and prints its report, or drops it at a signal. Dropped work deletes its
/// unfinished files, which a signal's default action would leave.
async fn until_signal(work: impl Future<Output = Result<String>>) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    tokio::select! {
        status = signals.next() => Ok(status),
        report = work => { show::print_line(&report?); Ok(ExitCode::SUCCESS) }
    }
}
