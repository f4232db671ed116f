//! The PLUGIN that an operator names: a file or an `oci://` reference, under the keys that the
//! policy trusts.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::{Context as _, Result, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use vivarium_package::{Fetcher, Loaded, Reference, Source, TrustedKeys};
use vivarium_policy::Policy;

use crate::{reach, setup, show};

const MAX_KEY_FILE_BYTES: u64 = 1 << 20;

/// A file that is loaded is reserved, so that no plugin can put another in its place.
pub async fn load(source: &Path, policy: &Policy) -> Result<Loaded> {
    let trusted = TrustedKeys::parse(&policy.trusted_keys)?;
    let parsed = Source::parse(source)?;
    if let Source::File(file) = &parsed {
        reach::reserve(file);
    }
    Ok(fetcher("Pulling", source.display().to_string())
        .load(&parsed, &trusted)
        .await?)
}

/// For a plugin that a file names: a relative path starts at `base`.
pub fn locate(source: &str, base: &Path) -> PathBuf {
    if Reference::is_one(source) {
        source.into()
    } else {
        setup::locate(source, base)
    }
}

/// What stays the same from one version to the next: a file's real path, or a repository.
pub fn place(source: &Path) -> Result<PathBuf> {
    Ok(match Source::parse(source)? {
        Source::File(file) => file.canonicalize().context("cannot find the plugin")?,
        Source::Registry(reference) => reference.unversioned().into(),
    })
}

pub fn read_key(file: &Path) -> Result<String> {
    let found = fs::metadata(file).context("cannot read that file")?;
    ensure!(
        found.is_file() && found.len() <= MAX_KEY_FILE_BYTES,
        "that is not a regular file of at most 1 MiB"
    );
    let text =
        String::from_utf8_lossy(&fs::read(file).context("cannot read that file")?).into_owned();
    TrustedKeys::parse(&[&text])?;
    Ok(text)
}

/// The operator's own. A transfer is announced on standard error, and on a terminal has a bar.
pub fn fetcher(verb: &'static str, what: String) -> Fetcher {
    let bar = OnceLock::new();
    let progress = move |done, total| {
        let bar = bar.get_or_init(|| {
            show::note(format_args!("{verb} {what} ({})", HumanBytes(total)));
            let style = ProgressStyle::with_template("{bar:40} {bytes} {bytes_per_sec}")
                .expect("the template is valid");
            ProgressBar::new(total)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear)
        });
        if done < total {
            bar.set_position(done)
        } else {
            bar.finish_and_clear()
        }
    };
    Fetcher {
        progress: Some(Arc::new(progress)),
        ..Fetcher::for_operator(vivarium_package::cache_dir().ok())
    }
}
