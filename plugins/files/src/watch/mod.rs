//! Tells the agent what changed. WASI has no notifications, so a timer compares the folder with a snapshot.
//!
//! The snapshot takes in a change in the same commit as its event. So a change is reported once, and one whose
//! event the host refuses is found again by the next look.

mod changes;
mod snapshot;

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use vivarium_sdk::{
    Error, ErrorKind, Event, Result, events, on_start, on_timer, settings, store, timers::Timer,
};

use self::{
    changes::{Changes, Kind},
    snapshot::Snapshot,
};
use crate::ROOT;

const STATE: &str = "watch";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    /// There is a snapshot, if only of an empty folder.
    seeded: bool,
    /// The agent has been told that there are too many files.
    paused: bool,
    /// The index in [`Kind::ALL`] of the kind that goes first, so that a low event rate starves none.
    turn: usize,
}

#[on_start(feature = "files.watch")]
fn start_watching() -> Result<()> {
    let seconds: f64 = settings::parse("watch_seconds")?;
    let interval = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|interval| interval.as_millis() >= 100);
    let interval = interval.ok_or_else(|| {
        Error::invalid(format!(
            "the setting `watch_seconds` is {seconds}; it must be 0.1 or more"
        ))
    })?;
    Timer::every(interval).name("watch").set(&())?;
    look()
}

#[on_timer(feature = "files.watch")]
fn look() -> Result<()> {
    let before: State = store::get(STATE)?.unwrap_or_default();
    let mut state = before.clone();
    let most = settings::parse("watch_max_files")?;
    let mut snapshot = Snapshot::load()?;
    match Changes::find(Path::new(ROOT), &snapshot, most) {
        Some(changes) => {
            state.paused = false;
            report(changes, &mut snapshot, &mut state, push)?;
            snapshot.save()?;
        }
        None if state.paused => {}
        None => {
            let text = format!(
                "Watching is paused: the folder holds more than {most} files. \
                 Name some in a .gitignore or .ignore file, or raise the setting watch_max_files."
            );
            state.paused = push(Event::text(text).tag("files:paused"))?;
        }
    }
    if state == before {
        Ok(())
    } else {
        store::set(STATE, &state)
    }
}

/// Pushes one event for each kind of change, and moves the snapshot on by those that were taken.
fn report(
    mut changes: Changes,
    snapshot: &mut Snapshot,
    state: &mut State,
    mut push: impl FnMut(Event) -> Result<bool>,
) -> Result<()> {
    for (index, kind) in Kind::ALL
        .into_iter()
        .enumerate()
        .cycle()
        .skip(state.turn)
        .take(Kind::ALL.len())
    {
        let files = changes.take(kind);
        if state.seeded && !files.is_empty() && !push(kind.event(&files)?)? {
            state.turn = index;
            break;
        }
        files
            .into_iter()
            .for_each(|(path, stamp)| snapshot.set(path, stamp));
    }
    changes
        .now_ignored
        .into_iter()
        .for_each(|path| snapshot.set(path, None));
    state.seeded = true;
    Ok(())
}

/// False if the host has no room for the event now.
fn push(event: Event) -> Result<bool> {
    match events::push(event.to_everyone()) {
        Err(error) if error.kind() == ErrorKind::Limit => Ok(false),
        other => other.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::tree::Tree;

    struct Watched {
        tree: Tree,
        snapshot: Snapshot,
        state: State,
    }

    impl Watched {
        fn new(files: &[(&str, &str)]) -> Self {
            let mut this = Self {
                tree: Tree::with(files),
                snapshot: Snapshot::default(),
                state: State::default(),
            };
            assert_eq!(this.look(9), [""; 0], "the first look is silent");
            this
        }

        /// The events of one look, when the host has room for `room`.
        fn look(&mut self, room: usize) -> Vec<String> {
            let changes = Changes::find(self.tree.root(), &self.snapshot, 10_000).unwrap();
            let mut events = Vec::new();
            let push = |event| {
                let fits = events.len() < room;
                events.extend(fits.then(|| format!("{event:?}")));
                Ok(fits)
            };
            report(changes, &mut self.snapshot, &mut self.state, push).unwrap();
            events
        }
    }

    #[test]
    fn each_change_is_reported_once_with_its_tag() {
        let mut watched = Watched::new(&[("changed.txt", "1"), ("gone.txt", ""), ("same.txt", "")]);
        watched.tree.put("deep/new.txt", "");
        watched.tree.put("changed.txt", "22");
        fs::remove_file(watched.tree.root().join("gone.txt")).unwrap();
        let events = watched.look(9);
        let expected = [
            ("files:created", "deep/new.txt"),
            ("files:modified", "changed.txt"),
            ("files:deleted", "gone"),
        ];
        assert_eq!(events.len(), 3);
        for (event, (tag, path)) in events.iter().zip(expected) {
            assert!(
                event.contains(tag) && event.contains(path) && !event.contains("same"),
                "{event}"
            );
        }
        assert_eq!(watched.look(9), [""; 0]);
    }

    #[test]
    fn a_burst_in_an_empty_folder_is_one_short_event() {
        let mut watched = Watched::new(&[]);
        (0..2000).for_each(|index| watched.tree.put(&format!("many/{index}"), ""));
        let events = watched.look(9);
        assert_eq!(events.len(), 1);
        assert!(
            events[0].contains("Created 2000 files") && events[0].len() < 4000,
            "{}",
            events[0]
        );
    }

    #[test]
    fn a_refused_event_comes_later_even_while_other_changes_keep_coming() {
        let mut watched = Watched::new(&[("gone", "")]);
        fs::remove_file(watched.tree.root().join("gone")).unwrap();
        watched.tree.put("first", "");
        assert_eq!(watched.look(0), [""; 0]);
        assert!(watched.look(1)[0].contains("first"));
        watched.tree.put("second", "");
        assert!(watched.look(1)[0].contains("files:deleted"));
        assert!(watched.look(1)[0].contains("second"));
    }

    #[test]
    fn a_file_that_becomes_ignored_is_not_called_deleted() {
        let mut watched = Watched::new(&[(".gitignore", ""), ("target/a", "")]);
        watched.tree.put(".gitignore", "target\n");
        watched.tree.put("target/b", "");
        let events = watched.look(9);
        assert!(
            events.len() == 1 && events[0].contains("Modified .gitignore"),
            "{events:?}"
        );
        assert_eq!(watched.snapshot.get("target/a"), None);
    }

    #[test]
    fn too_many_files_give_no_changes() {
        let tree = Tree::with(&[("a", ""), ("b", "")]);
        assert!(Changes::find(tree.root(), &Snapshot::default(), 1).is_none());
        assert!(Changes::find(tree.root(), &Snapshot::default(), 2).is_some());
    }
}
