//! `vivarium remove`.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    client::Client,
    entries::{Entry, Holder},
    record::Shelf,
    removed::{Remains, Removed},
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
    let (shelf, name) = (Shelf::open(args.data)?, &args.name);
    let (slot, _lock) = (shelf.slot(name)?, shelf.lock()?);
    let mut record = slot
        .read()?
        .with_context(|| format!("nothing named {name} has been added; see `vivarium list`"))?;
    if let Some(client) = args
        .client
        .iter()
        .find(|client| !record.clients.contains_key(client))
    {
        bail!("{name} was not added to {client}; see `vivarium list`");
    }
    // Before the entries go, since they may be what tells which state it is.
    let state = match &record.state {
        Some(key) => key.clone(),
        // A store that cannot be opened must not keep a plugin in its clients.
        None => state::key_in_use(
            &slot,
            &record,
            &state::survey(&shelf).await.unwrap_or_default(),
        )?,
    };
    let mut failures = Vec::new();
    record.clients.retain(|&client, file| {
        if !args.client.is_empty() && !args.client.contains(&client) {
            return true;
        }
        let removed =
            Entry::open(client, file, name).and_then(|entry| match entry.holder(&slot.folder) {
                Holder::Us(_) => entry
                    .remove()
                    .map(|()| format!("Removed {name} from {client}")),
                Holder::Nobody => Ok(format!("{client} no longer had {name}")),
                Holder::Another => Ok(format!(
                    "{client} has another server named {name}, which stays"
                )),
            });
        removed
            .map(show::note)
            .map_err(|error| failures.push(format!("{error:#}")))
            .is_err()
    });
    if record.clients.is_empty() {
        Removed::read(&slot)?.add(Remains {
            source: record.source,
            file: record.file,
            state,
        })?;
        fs::remove_dir_all(&slot.folder)
            .with_context(|| format!("cannot delete {}", slot.folder.display()))?;
        show::note(
            "Deleted its copy and its secrets. Its state is kept, for when it is added again from the same source.",
        );
    } else {
        slot.write(&record)?;
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(ExitCode::SUCCESS)
}
