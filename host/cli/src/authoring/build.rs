//! `vivarium build`.

use std::{
    fs,
    io::Write as _,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context as _, Result};
use vivarium_package::{Kind, Project, cache_dir, check_agreement, embed};
use vivarium_policy::Surface;
use vivarium_sandbox::{Sandbox, Traces};

use crate::{progress::Spinner, show};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds plugin.toml
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The plugin file to write [default: NAME.wasm in that folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let output = args
        .output
        .unwrap_or_else(|| project.dir.join(format!("{}.wasm", project.manifest.name)));
    make(project, &output, Traces::Names).await?;
    Ok(ExitCode::SUCCESS)
}

/// Writes the plugin file, and leaves its compiled code in the cache for a host with the same
/// `traces`.
pub async fn make(project: Project, output: &Path, traces: Traces) -> Result<()> {
    let started = Instant::now();
    let (component, project) = tokio::task::spawn_blocking(move || {
        let spinner = Spinner::start();
        (
            project.compile(traces == Traces::Lines, &|progress| spinner.show(progress)),
            project,
        )
    })
    .await?;
    let mut component = component?;
    let kind = Kind::of(&component)?;
    if kind == Kind::Library {
        component = vivarium_package::document(component, &project.dir)?;
    }
    let surface = if kind != Kind::Native {
        Surface::default()
    } else {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let sandbox = Sandbox::new(1, cache_dir()?, traces)?;
        let surface =
            vivarium_runtime::describe(&component, &project.manifest, scratch.path(), &sandbox)
                .await?;
        check_agreement(&project.manifest, &surface)?;
        surface
    };
    let plugin = embed(&component, &project.manifest_text, &surface)?;
    replace(output, &plugin).with_context(|| format!("cannot write {}", output.display()))?;
    let size = plugin.len().div_ceil(1024);
    let seconds = started.elapsed().as_secs_f32();
    show::note(format_args!(
        "Built {} ({size} KiB) in {seconds:.1} s",
        output.display()
    ));
    Ok(())
}

/// Replaces a file by renaming another over it, so that a host never reads half a plugin and a
/// failure keeps the old one.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().context("that is not a file")?;
    fs::create_dir_all(dir)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(dir)?;
    file.write_all(bytes)?;
    file.persist(&path).map_err(|error| error.error)?;
    Ok(())
}
