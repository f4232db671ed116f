//! `vivarium add`. Nothing that a client uses changes until the user has agreed and the plugin has
//! compiled.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, mem,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Parser as _;
use serde_json::json;
use tracing::{instrument::WithSubscriber as _, subscriber::NoSubscriber};
use vivarium_package::{Loaded, Origin, Plugin};
use vivarium_policy::{Name, Offer, Policy};
use vivarium_protocol::Printable;
use vivarium_runtime::resolve;
use vivarium_server::{
    LocalPolicy,
    paths::{locate, working_folder},
    protect, read_trusted_keys, secrets, source,
    standalone::{Added, Naming, Setup, SetupInputs, States, key_by_policy, server_id},
};

use super::{
    client::Client,
    consent::Consent,
    entries::{Entry, EntryOwner},
    events,
    record::{DataFolder, PluginFolder, Record},
    removed::{RemovalLog, RemovedPlugin},
    review::Review,
    secrets::AddedSecrets,
    state,
    unset::{TRUST, unset},
};
use crate::{
    flags::{PolicyFlags, SetupFlags, invocation},
    progress::LOADER,
    show,
    using::launch::Launch,
};

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.help("Its name in the clients, which its state follows [default: the plugin's own]")))]
pub struct Args {
    /// A plugin file, an oci:// reference, or a remote server's URL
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
    /// Replace an entry of the same name that `add` did not write, and add a server even if it does
    /// not start
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: SetupFlags,
}

/// Reads back the flags that a record keeps.
#[derive(clap::Parser)]
#[command(no_binary_name = true)]
struct Kept {
    #[command(flatten)]
    flags: PolicyFlags,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    let mut given = mem::take(&mut args.flags);
    let data = DataFolder::open(given.data.take())?;
    let mut trusted_keys = read_trusted_keys(&given.trust, working_folder(), &[])?;
    let (Loaded { plugin, origin }, folder, old) =
        args.load(&data, &given, &mut trusted_keys).await?;
    // A plugin with no manifest goes by its file's name, and the copy's is the one that will count.
    let plugin = Plugin::labelled(plugin.bytes()?.into(), &folder.name)?;

    let earlier = old
        .as_ref()
        .map(|old| old.secrets.clone())
        .unwrap_or_default();
    let mut staying = earlier.clone();
    let mut written = args.merged_policy(old.as_ref(), &given.policy, &mut staying)?;
    let given_secrets = given.policy.secret_sources()?;
    let mut secrets = AddedSecrets::gather(&given_secrets, &plugin.manifest, &folder, &staying)?;
    // A secret that has just been taken away is not asked for.
    secrets
        .wanted
        .retain(|name, _| !args.yes && (staying.contains(name) || !earlier.contains(name)));

    let (mut policy, mut values) = written.load(working_folder())?;
    for file in secrets::files(&given_secrets, working_folder()) {
        protect::from_reading(&file, &policy.folders)?;
    }
    for key in &given.trust {
        protect::from_writing(&locate(key, working_folder()), &policy.folders)?;
    }
    policy.secrets = secrets
        .values
        .keys()
        .chain(secrets.wanted.keys())
        .cloned()
        .collect();
    let offer = Offer::new(plugin.manifest.clone(), policy.clone())?;

    let (clients, edits) = args.choose_clients(&folder, old.as_ref(), &policy)?;
    let source = source::location(&args.plugin)?;
    let states = state::survey(&data).await?;
    let removed = RemovalLog::read(&folder)?;
    let before = match &old {
        Some(old) => {
            let state = state::key_in_use(&folder, old, &states)?;
            Some(RemovedPlugin {
                source: old.source.clone(),
                file: old.file.clone(),
                state,
            })
        }
        None => removed.left_for(&source, given.inherit),
    };
    let (state, whose_state) = args.choose_state(&states, before.as_ref(), &source)?;
    let launch = Launch {
        plugin: &source,
        policy: &written,
        folders: &policy.folders,
        data: None,
        name: None,
    };
    let flags = launch.flags().context(NOT_TEXT)?;
    let mut record = Record {
        version: plugin.manifest.version.clone(),
        pinned: origin.as_ref().map(Origin::pinned),
        file: before.map_or_else(
            || removed.new_file(&source, &folder.name),
            |before| before.file,
        ),
        state,
        source,
        trusted_keys,
        flags,
        secrets: policy.secrets.clone(),
        args: Vec::new(),
        clients,
    };

    let review = Review {
        plugin: &plugin,
        offer: &offer,
        folder: &folder,
        new: &record,
        old: old.as_ref(),
        state: &whose_state,
        edits: &edits,
    };
    show::print_line(&(review.text() + "\n"));
    ensure!(
        args.yes || show::has_terminal(),
        "there is no terminal to ask for consent, so nothing was added\n  To agree to the above:  --yes"
    );
    let consent = Consent {
        is_given: args.yes,
        is_forced: args.force,
    };
    ensure!(
        consent.ask(&format!("Add {}?", folder.name))?,
        "nothing was added"
    );
    secrets.ask()?;

    record.secrets = secrets.values.keys().cloned().collect();
    policy.secrets = record.secrets.clone();
    for (name, value) in &secrets.values {
        values.insert(name.clone(), value.clone());
    }
    written.secrets = secrets.sources(&folder);
    let copy = folder.path.join(&record.file);
    let launch = Launch {
        plugin: &copy,
        policy: &written,
        folders: &policy.folders,
        // A desktop application has none of the shell's variables, so the entry names the data
        // folder.
        data: Some(&data.path),
        name: None,
    };
    let (command, entry_args) = launch.command().context(NOT_TEXT)?;
    record.args = entry_args;

    let bytes = plugin.bytes()?.into_owned();
    let location = resolve(&copy);
    // A first state gets the key that release 0.1.0 gave it, so what was removed under that release
    // is found again.
    let state = match record.state.take() {
        Some(state) => state,
        None => key_by_policy(&location, &written)?,
    };
    record.state = Some(state.clone());
    let added = Added {
        name: folder.name.clone(),
        copy: location.clone(),
        source: record.source.clone(),
        state,
        is_recorded: true,
    };
    let is_new_file = old.is_some() && !fs::read(&copy).is_ok_and(|earlier| earlier == bytes);
    let setup = Setup::new(SetupInputs {
        plugin,
        source: copy.clone(),
        location,
        written: &written,
        loaded: (policy, values),
        data: data.path.clone(),
        naming: Naming::Added(added.clone()),
        added: state::added_plugins(&data.path),
    })?
    .started_by(invocation::of_this_add());
    // The host's log is silenced, since it would warn again of what the review showed.
    let offer = consent
        .compile_and_approve(setup, &args.plugin, is_new_file)
        .with_subscriber(NoSubscriber::new())
        .await?;

    let _lock = data.lock()?;
    secrets.save(&folder, &earlier)?;
    folder.save(&copy, &bytes)?;
    folder.write(&record)?;
    for (&client, file) in &record.clients {
        // The file is read again, since a running client may have written it meanwhile.
        args.open(client, file, &folder)?
            .write(&folder.path, &command, &record.args)?;
        show::note(format_args!(
            "Added {} to {client}; restart it if it is running",
            folder.name
        ));
    }
    events::advise(&offer, &folder.name, record.clients.keys().copied());
    let in_use = state::added_plugins(&data.path).state_keys;
    let has_just_chosen = old.is_none_or(|old| old.state != record.state);
    if (has_just_chosen || !states.holds_anything(&added.state))
        && let Some(hint) = added.hint(&states, &added.state, &in_use)
    {
        show::note(Printable::line(&hint));
    }
    Ok(ExitCode::SUCCESS)
}

const NOT_TEXT: &str = "a client's configuration cannot hold a path that is not UTF-8";

impl Args {
    /// The policy that the plugin had, less `--unset`, under the flags that are given. It also
    /// takes the secrets that are unset out of `secrets`.
    fn merged_policy(
        &self,
        old: Option<&Record>,
        given: &PolicyFlags,
        secrets: &mut BTreeSet<Name>,
    ) -> Result<LocalPolicy> {
        let mut kept = Kept::try_parse_from(old.iter().flat_map(|old| &old.flags))?.flags;
        for text in &self.unset {
            unset(&mut kept, secrets, text)?;
        }
        let mut policy = LocalPolicy::from(kept.to_written()?);
        given.merge_into(&mut policy.written)?;
        policy.for_source(&self.plugin)
    }

    /// Loads the plugin and finds what it replaces. Keys that were trusted stay so, unless others
    /// are named or they are unset.
    async fn load(
        &self,
        data: &DataFolder,
        given: &SetupFlags,
        trusted_keys: &mut Vec<String>,
    ) -> Result<(Loaded, PluginFolder, Option<Record>)> {
        let mut loaded = LOADER.load(&self.plugin, trusted_keys).await?;
        let folder = data.plugin(
            &given
                .name
                .clone()
                .unwrap_or_else(|| server_id(&loaded.plugin.manifest.name)),
        )?;
        let Some(old) = folder.read()? else {
            return Ok((loaded, folder, None));
        };
        let name = &folder.name;
        // A name is not enough to inherit another's secrets and state: a plugin chooses its own,
        // and a user may forget.
        ensure!(
            given.inherit || old.source == source::location(&self.plugin)?,
            "{name} was added from {}\n  To replace it, and hand over its flags, secrets and state:  --name {name} --inherit\n  \
             To replace it and hand over nothing, first:  vivarium remove {name}\n  To keep both:  --name ANOTHER",
            old.source.display()
        );
        let keeps_keys = trusted_keys.is_empty() && !self.unset.iter().any(|text| text == TRUST);
        if keeps_keys && !old.trusted_keys.is_empty() {
            trusted_keys.clone_from(&old.trusted_keys);
            let checked = LOADER.load(&self.plugin, trusted_keys).await;
            loaded = checked.with_context(|| {
                format!("{name} was added with --trust, which holds until it is removed")
            })?;
        }
        Ok((loaded, folder, Some(old)))
    }

    /// The key of the state that it gets, unless that is new, and a line about it for the review.
    fn choose_state(
        &self,
        states: &States,
        before: Option<&RemovedPlugin>,
        source: &Path,
    ) -> Result<(Option<String>, String)> {
        if let Some(name) = &self.state {
            let state = states
                .named(name)
                .with_context(|| format!("--state {name}: there is no such state"))?;
            let whose = state
                .last_run
                .as_ref()
                .map(|last| format!(", which {} last used", last.source));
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
        folder: &PluginFolder,
        old: Option<&Record>,
        policy: &Policy,
    ) -> Result<(BTreeMap<Client, PathBuf>, Vec<String>)> {
        let mut clients = BTreeMap::new();
        for (&client, file) in old.iter().flat_map(|old| &old.clients) {
            // An entry that the user has deleted does not come back unasked.
            if matches!(
                Entry::open(client, file, &folder.name)?.owner(&folder.path),
                EntryOwner::Us(_)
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
            protect::from_writing(file, &policy.folders)?;
            let remark = match self.open(client, file, folder)?.owner(&folder.path) {
                EntryOwner::Another => ", replacing an entry that `add` did not write",
                EntryOwner::Us(args) if old.is_some_and(|old| args != json!(old.args)) => {
                    ", replacing \"args\" that were edited"
                }
                _ => "",
            };
            Ok(format!("{client:16}{}{remark}", file.display()))
        };
        let lines = clients.iter().map(line).collect::<Result<_>>()?;
        Ok((clients, lines))
    }

    fn open(&self, client: Client, file: &Path, folder: &PluginFolder) -> Result<Entry> {
        let entry = Entry::open(client, file, &folder.name)?;
        if !self.force && entry.owner(&folder.path) == EntryOwner::Another {
            bail!(
                "{} already has a server named {}, which `add` did not write\n  \
                 To keep both:  --name ANOTHER\n  To replace it:  --force",
                file.display(),
                folder.name
            );
        }
        Ok(entry)
    }
}
