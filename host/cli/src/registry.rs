//! `vivarium push` and `vivarium pull`. Each prints the reference that pins the artifact.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use vivarium_package::{Loaded, Plugin, Reference};

use crate::{banner, build, setup::Flags, show, source};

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
    let origin = source::fetcher("Pushing", reference.to_string())
        .push(plugin, &reference)
        .await?;
    banner::print(&origin.pinned());
    Ok(ExitCode::SUCCESS)
}

pub async fn pull(args: PullArgs) -> Result<ExitCode> {
    let reference: Reference = args.reference.parse()?;
    let (policy, _) = Flags {
        trust: args.trust,
        ..Flags::default()
    }
    .policy(Path::new(""))?;
    let Loaded { plugin, origin } = source::load(args.reference.as_ref(), &policy).await?;
    let origin = origin.context("that is not in a registry")?;
    // Not named by the plugin, which could then choose the file to overwrite.
    let output = args
        .output
        .unwrap_or_else(|| format!("{}.wasm", reference.label()).into());
    build::replace(&output, &plugin.bytes)
        .with_context(|| format!("cannot write {}", output.display()))?;
    let signed = if origin.signed {
        ", signed by a trusted key"
    } else {
        ""
    };
    show::note(format_args!("Saved {}{signed}", output.display()));
    banner::print(&origin.pinned());
    Ok(ExitCode::SUCCESS)
}
