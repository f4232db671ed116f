//! `vivarium remove`.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    client::Client,
    entries::{Entry, EntryOwner},
    record::DataFolder,
    removed::{RemovalLog, RemovedPlugin},
    state,
};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `list` shows it
    name: String,
    /// Only from these clients [default: all that have it]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    client: Vec<Client>,
    /// The data folder that `add` was given
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let data = DataFolder::open(args.data)?;
    let name = &args.name;
    let folder = data.plugin(name)?;
    let _lock = data.lock()?;
    let mut record = folder
        .read()?
        .with_context(|| format!("nothing named {name} has been added; see `vivarium list`"))?;
    if let Some(client) = args
        .client
        .iter()
        .find(|client| !record.clients.contains_key(client))
    {
        bail!("{name} was not added to {client}; see `vivarium list`");
    }
    // The state is found before the entries go, since they may be what tells which state it is.
    let state = match &record.state {
        Some(key) => key.clone(),
        // A store that cannot be opened must not keep a plugin in its clients.
        None => state::key_in_use(
            &folder,
            &record,
            &state::survey(&data).await.unwrap_or_default(),
        )?,
    };
    let mut failures = Vec::new();
    record.clients.retain(|&client, file| {
        if !args.client.is_empty() && !args.client.contains(&client) {
            return true;
        }
        let removed =
            Entry::open(client, file, name).and_then(|entry| match entry.owner(&folder.path) {
                EntryOwner::Us(_) => entry
                    .remove()
                    .map(|()| format!("Removed {name} from {client}")),
                EntryOwner::Nobody => Ok(format!("{client} no longer had {name}")),
                EntryOwner::Another => Ok(format!(
                    "{client} has another server named {name}, which stays"
                )),
            });
        match &removed {
            Ok(line) => show::note(line),
            Err(error) => failures.push(format!("{error:#}")),
        }
        removed.is_err()
    });
    if record.clients.is_empty() {
        RemovalLog::read(&folder)?.add(RemovedPlugin {
            source: record.source,
            file: record.file,
            state,
        })?;
        fs::remove_dir_all(&folder.path)
            .with_context(|| format!("cannot delete {}", folder.path.display()))?;
        show::note(
            "Deleted its copy and its secrets. Its state is kept, for when it is added again from the same source.",
        );
    } else {
        folder.write(&record)?;
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(ExitCode::SUCCESS)
}
