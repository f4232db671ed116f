//! `vivarium move`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use vivarium_server::{
    Storage,
    paths::{KEY_FILE, data_folder},
};
use vivarium_store::{Copied, Location, Store};

use crate::{flags::StorageFlags, show};

#[derive(clap::Args)]
pub struct Args {
    /// The installation to copy, which stays as it is [default: vivarium in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where its blobs are now, if it was run with --blobs
    #[arg(long, value_name = "URL")]
    from_blobs: Option<String>,
    #[command(flatten)]
    to: StorageFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let data = data_folder(args.data)?;
    let to = args.to.storage().location(&data)?;
    let Location {
        database: Some(database),
        blobs: Some(blobs),
        ..
    } = &to
    else {
        bail!("say where to move to, with both --database and --blobs");
    };
    ensure!(
        Store::exists_in(&data),
        "there is no installation in {}\n  Name its folder with --data.",
        data.display()
    );
    let source = Storage::new(None, args.from_blobs).open(&data).await;
    let source = source
        .context("cannot open the installation (here, --from-blobs says where its blobs are)")?;
    ensure!(
        !source.is_in_use().await?,
        "{} is in use\n  Stop its hosts first, or what they write from now on would be left behind.",
        data.display()
    );
    let target = Store::connect(&to).await?;
    show::note(format_args!(
        "Copying {} to {database} and {blobs}",
        data.display()
    ));
    let copied = source.copy_to(&target).await;
    let is_in_use = source.is_in_use().await;
    target.close().await;
    source.close().await;
    let Copied {
        rows,
        blobs,
        blob_bytes,
    } = copied?;
    ensure!(
        !is_in_use?,
        "a host started on {} during the copy, which may lack its writes\n  Stop it, and move to a new database.",
        data.display()
    );
    show::print_line(&format!(
        "Copied and verified {rows} rows and {blobs} blobs of {blob_bytes} bytes.\n\
         Give each host the same --database and --blobs, and the same key for secrets (by default {}).",
        data.join(KEY_FILE).display()
    ));
    Ok(ExitCode::SUCCESS)
}
