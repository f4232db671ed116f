//! `vivarium add`. Nothing that a client uses changes until the user has agreed and the plugin has
//! compiled.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, IsTerminal as _},
    mem,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use clap::Parser as _;
use serde_json::json;
use tracing::{instrument::WithSubscriber as _, subscriber::NoSubscriber};
use vivarium_package::{Loaded, Origin, Plugin};
use vivarium_policy::{Offer, Policy};
use vivarium_protocol::Printable;
use vivarium_runtime::resolve;

use super::{
    client::Client,
    entries::{Entry, Holder},
    merge,
    record::{Record, Shelf, Slot},
    removed::{Remains, Removed},
    review::{self, Review},
    secrets::Keeping,
    state::{self, Added},
};
use crate::{
    approve, banner,
    host::Host,
    launch, reach,
    setup::{self, Flags, Naming, Setup, states::States},
    show, source,
};

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.help("Its name in the clients, which its state follows [default: the plugin's own]")))]
pub struct Args {
    /// A plugin file, or an oci:// reference
    plugin: PathBuf,
    /// The clients to add it to, besides those that already have it
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    client: Vec<Client>,
    /// Take away what it was added with: one, as in set=KEY, dir=NAME or secret=NAME, or all of a
    /// flag, as in net
    #[arg(long, value_name = "FLAG[=WHICH]")]
    unset: Vec<String>,
    /// Continue with this state in place of its own, which is kept; `add` names any that it may
    /// have had
    #[arg(long, value_name = "NAME")]
    state: Option<String>,
    /// Agree without being asked, and go without any secret that no flag gives
    #[arg(long, short)]
    yes: bool,
    /// Replace an entry of the same name that `add` did not write
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: Flags,
}

/// Reads back the flags that a record keeps.
#[derive(clap::Parser)]
#[command(no_binary_name = true)]
struct Kept {
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    let mut given = mem::take(&mut args.flags);
    let shelf = Shelf::open(given.data.take())?;
    let (mut asked, _) = Flags {
        trust: given.trust.clone(),
        ..Flags::default()
    }
    .policy(Path::new(""))?;
    let (Loaded { plugin, origin }, slot, old) = args.load(&shelf, &given, &mut asked).await?;
    // One with no manifest goes by its file's name, and the copy's is the one that will count.
    let plugin = Plugin::labelled(plugin.bytes, &slot.name)?;

    let mut flags = Kept::try_parse_from(old.iter().flat_map(|old| &old.flags))?.flags;
    let earlier = old
        .as_ref()
        .map(|old| old.secrets.clone())
        .unwrap_or_default();
    let mut staying = earlier.clone();
    for text in &args.unset {
        merge::unset(&mut flags, &mut staying, text)?;
    }
    merge::apply(&mut flags, &given)?;
    let mut secrets = Keeping::gather(&given.secret, &plugin.manifest, &slot, &staying)?;
    // One that has just been taken away is not asked for.
    secrets
        .wanted
        .retain(|name, _| !args.yes && (staying.contains(name) || !earlier.contains(name)));
    let (mut policy, mut values) = flags.policy(Path::new(""))?;
    given
        .secret_files(Path::new(""))
        .iter()
        .try_for_each(|file| reach::keep_unread(file, &policy.folders))?;
    for key in &given.trust {
        reach::keep_unchanged(&setup::locate(key, Path::new("")), &policy.folders)?;
    }
    policy.secrets = secrets
        .values
        .keys()
        .chain(secrets.wanted.keys())
        .cloned()
        .collect();
    let offer = Offer::new(plugin.manifest.clone(), policy.clone())?;
    let (clients, edits) = args.choose_clients(&slot, old.as_ref(), &policy)?;
    let source = source::place(&args.plugin)?;
    let (states, removed) = (state::survey(&shelf).await?, Removed::read(&slot)?);
    let before = match &old {
        Some(old) => {
            let state = state::key_in_use(&slot, old, &states)?;
            Some(Remains {
                source: old.source.clone(),
                file: old.file.clone(),
                state,
            })
        }
        None => removed.left_for(&source, given.inherit),
    };
    let (state, whose_state) = args.choose_state(&states, before.as_ref(), &source)?;
    let mut record = Record {
        version: plugin.manifest.version.clone(),
        pinned: origin.as_ref().map(Origin::pinned),
        file: before.map_or_else(
            || removed.new_file(&source, &slot.name),
            |before| before.file,
        ),
        state,
        source,
        trusted_keys: asked.trusted_keys,
        flags: launch::policy_flags(&flags, &policy).context(NOT_TEXT)?,
        secrets: policy.secrets.clone(),
        args: Vec::new(),
        clients,
    };

    let review = Review {
        plugin: &plugin,
        offer: &offer,
        slot: &slot,
        new: &record,
        old: old.as_ref(),
        state: &whose_state,
        edits: &edits,
    };
    banner::print(&(review.text() + "\n"));
    ensure!(
        args.yes || has_terminal(),
        "there is no terminal to ask for consent, so nothing was added\n  To agree to the above:  --yes"
    );
    ensure!(
        args.agrees(&format!("Add {}?", slot.name))?,
        "nothing was added"
    );
    secrets.ask()?;

    record.secrets = secrets.values.keys().cloned().collect();
    policy.secrets = record.secrets.clone();
    secrets
        .values
        .iter()
        .for_each(|(name, value)| values.insert(name.clone(), value.clone()));
    // A desktop application has none of the shell's variables, so the entry names the data folder.
    (flags.secret, flags.data) = (secrets.flags(&slot), Some(shelf.data.clone()));
    let copy = slot.folder.join(&record.file);
    let (command, entry_args) = launch::command(&copy, &flags, &policy).context(NOT_TEXT)?;
    record.args = entry_args;
    let bytes = plugin.bytes.clone();
    let place = resolve(&copy);
    // A first state gets the key that release 0.1.0 gave it, so what was removed under that release
    // is found again.
    let state = record
        .state
        .take()
        .map_or_else(|| setup::key_by_flags(&place, &flags), Ok)?;
    record.state = Some(state.clone());
    let added = Added {
        name: slot.name.clone(),
        copy: place.clone(),
        source: record.source.clone(),
        state,
        is_recorded: true,
    };
    let is_new_file = old.is_some() && !fs::read(&copy).is_ok_and(|earlier| earlier == bytes);
    let setup = Setup::of(
        plugin,
        (&copy, &place),
        Naming::Added(added.clone()),
        &flags,
        (policy, values),
    )?;
    // The host would warn again of what the review showed.
    args.compile_and_approve(setup, is_new_file)
        .with_subscriber(NoSubscriber::new())
        .await?;

    let _lock = shelf.lock()?;
    secrets.save(&slot, &earlier)?;
    slot.save(&copy, &bytes)?;
    slot.write(&record)?;
    for (&client, file) in &record.clients {
        // Read again, since a running client may have written it meanwhile.
        args.open(client, file, &slot)?
            .write(&slot.folder, &command, &record.args)?;
        show::note(format_args!(
            "Added {} to {client}; restart it if it is running",
            slot.name
        ));
    }
    let has_just_chosen = old.is_none_or(|old| old.state != record.state);
    if (has_just_chosen || !states.holds_anything(&added.state))
        && let Some(hint) = added.hint(&states, &added.state, &shelf.data)
    {
        show::note(Printable::line(&hint));
    }
    Ok(ExitCode::SUCCESS)
}

const NOT_TEXT: &str = "a client's configuration cannot hold a path that is not UTF-8";

impl Args {
    /// Loads the plugin and finds what it replaces. Keys that were trusted stay so, unless others
    /// are named or they are unset.
    async fn load(
        &self,
        shelf: &Shelf,
        given: &Flags,
        asked: &mut Policy,
    ) -> Result<(Loaded, Slot, Option<Record>)> {
        let mut loaded = source::load(&self.plugin, asked).await?;
        let slot = shelf.slot(
            &given
                .name
                .clone()
                .unwrap_or_else(|| banner::server_id(&loaded.plugin.manifest.name)),
        )?;
        let Some(old) = slot.read()? else {
            return Ok((loaded, slot, None));
        };
        let name = &slot.name;
        // A name is not enough to inherit another's secrets and state: a plugin chooses its own,
        // and a user may forget.
        ensure!(
            given.inherit || old.source == source::place(&self.plugin)?,
            "{name} was added from {}\n  To replace it, and hand over its flags, secrets and state:  --name {name} --inherit\n  \
             To replace it and hand over nothing, first:  vivarium remove {name}\n  To keep both:  --name ANOTHER",
            old.source.display()
        );
        let keeps_keys =
            asked.trusted_keys.is_empty() && !self.unset.iter().any(|text| text == merge::TRUST);
        if keeps_keys && !old.trusted_keys.is_empty() {
            asked.trusted_keys.clone_from(&old.trusted_keys);
            let checked = source::load(&self.plugin, asked).await;
            loaded = checked.with_context(|| {
                format!("{name} was added with --trust, which holds until it is removed")
            })?;
        }
        Ok((loaded, slot, Some(old)))
    }

    /// The key of the state that it gets, unless that is new, and a line about it for the review.
    fn choose_state(
        &self,
        states: &States,
        before: Option<&Remains>,
        source: &Path,
    ) -> Result<(Option<String>, String)> {
        if let Some(name) = &self.state {
            let state = states
                .named(name)
                .with_context(|| format!("--state {name}: there is no such state"))?;
            let whose = state
                .note
                .as_ref()
                .map(|note| format!(", which {} last used", note.source));
            return Ok((
                Some(state.key.clone()),
                format!("It continues with {name}{}", whose.unwrap_or_default()),
            ));
        }
        let line = match before {
            None => "It has its own, which follows its name whatever the flags".into(),
            Some(before) if before.source == source => "It keeps what it has".into(),
            Some(before) => format!("It takes over that of {}", before.source.display()),
        };
        Ok((before.map(|before| before.state.clone()), line))
    }

    /// Each client's file, and a line about it for the review.
    fn choose_clients(
        &self,
        slot: &Slot,
        old: Option<&Record>,
        policy: &Policy,
    ) -> Result<(BTreeMap<Client, PathBuf>, Vec<String>)> {
        let mut clients = BTreeMap::new();
        for (&client, file) in old.iter().flat_map(|old| &old.clients) {
            // An entry that the user has deleted does not come back unasked.
            if matches!(
                Entry::open(client, file, &slot.name)?.holder(&slot.folder),
                Holder::Us(_)
            ) {
                clients.insert(client, file.clone());
            }
        }
        for &client in &self.client {
            clients.insert(client, client.file()?);
        }
        ensure!(
            !clients.is_empty(),
            "name the clients to add it to:  --client claude-code,cursor,vscode,claude-desktop"
        );
        let line = |(&client, file): (&Client, &PathBuf)| {
            reach::keep_unchanged(file, &policy.folders)?;
            let remark = match self.open(client, file, slot)?.holder(&slot.folder) {
                Holder::Another => ", replacing an entry that `add` did not write",
                Holder::Us(args) if old.is_some_and(|old| args != json!(old.args)) => {
                    ", replacing \"args\" that were edited"
                }
                _ => "",
            };
            Ok(format!("{client:16}{}{remark}", file.display()))
        };
        let lines = clients.iter().map(line).collect::<Result<_>>()?;
        Ok((clients, lines))
    }

    fn open(&self, client: Client, file: &Path, slot: &Slot) -> Result<Entry> {
        let entry = Entry::open(client, file, &slot.name)?;
        if !self.force && entry.holder(&slot.folder) == Holder::Another {
            bail!(
                "{} already has a server named {}, which `add` did not write\n  \
                 To keep both:  --name ANOTHER\n  To replace it:  --force",
                file.display(),
                slot.name
            );
        }
        Ok(entry)
    }

    /// With the set-up that the clients will start, so that they find its code compiled and its
    /// changes approved.
    async fn compile_and_approve(&self, setup: Setup, is_upgrade: bool) -> Result<()> {
        let plugin = &setup.spec.plugin;
        let (reviewed, is_server) = (review::terms(plugin), plugin.kind.is_server());
        let host = Host::start(setup).await?;
        let deployment = &host.deployment;
        let approving = async {
            deployment
                .loaded()
                .await
                .map_err(|error| anyhow!(error).context(self.plugin.display().to_string()))?;
            let mut pending = deployment.pending().await?;
            pending
                .changes
                .retain(|change| reviewed.contains(&change.term));
            deployment.approve(&pending).await?;
            // The version before it may have left no pins.
            if is_upgrade {
                deployment.end_first_sight().await?;
            }
            // Only by running does a server show what it offers, so the review could not.
            match approve::pending(&host, is_server).await {
                Ok(rest) if rest.is_empty() => {}
                Ok(rest) => {
                    banner::print(&format!(
                        "\nNow that it runs, it differs from what was approved:\n{}",
                        rest.diff()
                    ));
                    if self.agrees("Approve that too? Otherwise it stays withheld.")? {
                        deployment.approve(&rest).await?;
                    }
                }
                Err(error) => show::note(format_args!(
                    "warning: {}",
                    Printable::block(&format!("{error:#}"))
                )),
            }
            anyhow::Ok(())
        };
        let outcome = approving.await;
        host.shutdown().await;
        outcome
    }

    fn agrees(&self, question: &str) -> Result<bool> {
        // It waits for Enter, which would otherwise answer the next prompt.
        let confirm = dialoguer::Confirm::new()
            .with_prompt(question)
            .default(false)
            .wait_for_newline(true);
        Ok(self.yes || confirm.interact()?)
    }
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}
