//! `vivarium push` and `vivarium pull`. Each prints the reference that pins the artifact.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result};
use vivarium_package::{Loaded, Plugin, Reference};
use vivarium_server::{paths::working_folder, read_trusted_keys};

use super::build;
use crate::{
    progress::{self, LOADER},
    show,
};

#[derive(clap::Args)]
pub struct PushArgs {
    /// A plugin file
    plugin: PathBuf,
    /// oci://REGISTRY/REPOSITORY[:TAG]
    reference: String,
}

#[derive(clap::Args)]
pub struct PullArgs {
    /// oci://REGISTRY/REPOSITORY[:TAG][@sha256:HEX]
    reference: String,
    /// The plugin file to write [default: the repository's last part, and .wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take it only if this public key signed it; repeat it to trust several
    #[arg(long, value_name = "KEY_FILE")]
    trust: Vec<String>,
}

pub async fn push(args: PushArgs) -> Result<ExitCode> {
    let reference: Reference = args.reference.parse()?;
    let plugin = Plugin::read(&args.plugin)?;
    let origin = progress::fetcher("Pushing", reference.to_string())
        .push(plugin, &reference)
        .await?;
    show::print_line(&origin.pinned());
    Ok(ExitCode::SUCCESS)
}

pub async fn pull(args: PullArgs) -> Result<ExitCode> {
    let reference: Reference = args.reference.parse()?;
    let keys = read_trusted_keys(&args.trust, working_folder(), &[])?;
    let Loaded { plugin, origin } = LOADER.load(args.reference.as_ref(), &keys).await?;
    let origin = origin.context("that is not in a registry")?;
    // The file is not named after the plugin, which could then choose the file to overwrite.
    let output = args
        .output
        .unwrap_or_else(|| format!("{}.wasm", reference.label()).into());
    build::replace(&output, &plugin.bytes()?)
        .with_context(|| format!("cannot write {}", output.display()))?;
    let signed = if origin.signed {
        ", signed by a trusted key"
    } else {
        ""
    };
    show::note(format_args!("Saved {}{signed}", output.display()));
    show::print_line(&origin.pinned());
    Ok(ExitCode::SUCCESS)
}
