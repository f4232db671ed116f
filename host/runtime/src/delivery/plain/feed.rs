//! One deployment's part in a call of `read_events`.

use std::sync::Arc;

use tokio::sync::watch;
use vivarium_policy::HostTool;
use vivarium_protocol::{Edge, json::Object};
use vivarium_quota::{Held, parsing_overhead};
use vivarium_store::{ChangeTopic, Event};

use super::{
    ANSWER_BYTES, Shown, ToolError, ToolResult,
    batch::{Batch, Entry, Item},
    cursor::{Cursor, Rest, outbox_tag},
    reader::Acknowledgement,
};
use crate::session::{Binding, flow::overloaded};

const PAGE: usize = 64;

type Relabel = Box<dyn Fn(&mut Shown) + Send + Sync>;

/// A deployment whose events a call may read.
pub(crate) struct Source {
    pub binding: Arc<Binding>,
    /// Gives an event the names that it has at the caller's endpoint.
    pub relabel: Relabel,
}

impl Source {
    pub fn of(binding: &Arc<Binding>) -> Self {
        Self {
            binding: binding.clone(),
            relabel: Box::new(|_| {}),
        }
    }

    pub fn is_readable(&self) -> bool {
        let tools = self.binding.guard.view().host_tools();
        tools.contains(&HostTool::ReadEvents)
    }

    pub(super) fn tag(&self) -> String {
        outbox_tag(&self.binding.context().scope)
    }

    /// The next part of an event whose text was cut, if the session may still read that.
    pub(super) async fn rest(&self, edge: &Edge, rest: &Rest) -> Option<ToolResult> {
        let scope = &self.binding.context().scope;
        let event = match scope.events_after(rest.seq.saturating_sub(1), 1).await {
            Ok(mut page) => page.pop()?,
            Err(error) => return Some(Err(error.into())),
        };
        let is_wanted = event.seq == rest.seq && self.binding.guard.may_take(&event);
        is_wanted.then(|| self.show(edge, &event, rest.offset))
    }

    fn show(&self, edge: &Edge, event: &Event, offset: usize) -> ToolResult {
        // The event is held as it was stored, parsed and joined.
        let _held = self.hold(3 * event.body.len() + parsing_overhead(&event.body))?;
        let mut shown = Shown::new(&self.binding, edge, event);
        (self.relabel)(&mut shown);
        Ok(shown.fit(offset))
    }

    fn hold(&self, bytes: usize) -> Result<Option<Held>, ToolError> {
        let held = self.binding.context().account().hold_message(bytes);
        Ok(held.map_err(overloaded)?)
    }
}

/// A source, and how far the call has come through its outbox.
pub(super) struct Feed {
    source: Source,
    /// The call began after this event.
    start: u64,
    /// Nothing from `start` up to this event is for the caller.
    passed: u64,
    head: u64,
    /// The events up to this one have been in an earlier answer.
    given: u64,
    changes: watch::Receiver<()>,
}

impl Feed {
    /// Acknowledges what the caller has had, and begins after that.
    pub async fn open(source: Source, cursor: Option<&Cursor>) -> Result<Self, ToolError> {
        let scope = &source.binding.context().scope;
        let mut changes = scope.changes(&[ChangeTopic::Events]);
        changes.mark_changed();
        let named = cursor.and_then(|cursor| cursor.0.get(&source.tag()).copied());
        let acknowledgement = match (named, cursor) {
            (Some(seq), _) => Acknowledgement::Through(seq),
            (None, Some(_)) => Acknowledgement::Nothing,
            (None, None) => Acknowledgement::Repeats,
        };
        let (marks, head) = source.binding.reader.acknowledge(acknowledgement).await?;
        let start = named.unwrap_or(marks.acknowledged);
        if start > head {
            return Err(ToolError::Invalid(
                "That cursor is ahead of the newest event. Call again without one".into(),
            ));
        }
        Ok(Self {
            source,
            start,
            passed: start,
            head,
            given: marks.given,
            changes,
        })
    }

    /// Adds what is new to the batch, as the feed with this index, if the outbox has changed.
    pub async fn look(
        &mut self,
        index: usize,
        edge: &Edge,
        batch: &mut Batch,
    ) -> Result<(), ToolError> {
        if !self.changes.has_changed().unwrap_or(false) {
            return Ok(());
        }
        self.changes.mark_unchanged();
        let scope = &self.source.binding.context().scope;
        loop {
            let page = scope.events_after(self.passed, PAGE).await?;
            let _held = self
                .source
                .hold(page.iter().map(|it| it.body.len()).sum())?;
            self.source.binding.context().catch_up_with(&page).await;
            scope.freshness().regained().await;
            if !self.source.is_readable() {
                return Ok(());
            }
            let (entries, is_whole) = self.entries(index, edge, &page)?;
            let may_have_more = !is_whole || Event::may_follow(&page, PAGE);
            if !entries.is_empty() {
                batch.add(entries, may_have_more);
                return Ok(());
            }
            self.passed = page.last().map_or(self.passed, |event| event.seq);
            if !may_have_more {
                return Ok(());
            }
        }
    }

    /// Gives false too if the page has more than one answer can hold.
    fn entries(
        &self,
        index: usize,
        edge: &Edge,
        page: &[Event],
    ) -> Result<(Vec<Entry>, bool), ToolError> {
        let (mut entries, mut bytes, mut at) = (Vec::new(), 0, 0);
        // Events are numbered without gaps, so a gap counts those that are no longer kept.
        let gone = page.first().map_or(self.head, |event| event.seq - 1);
        if gone > self.passed {
            entries.push(Entry::new(
                index,
                gone,
                at,
                Item::Missed(gone - self.passed),
            ));
        }
        let guard = &self.source.binding.guard;
        for event in page.iter().filter(|event| guard.may_take(event)) {
            if bytes > ANSWER_BYTES {
                return Ok((entries, false));
            }
            let mut shown: Object = self.source.show(edge, event, 0)?;
            if event.seq <= self.given {
                shown.insert("repeated".into(), true.into());
            }
            // The batch sorts by time, and a clock that was set back must not change the order.
            at = event.at.max(at);
            let entry = Entry::new(index, event.seq, at, Item::Event(shown));
            bytes += entry.bytes();
            entries.push(entry);
        }
        Ok((entries, true))
    }

    /// Resolves when there may be more to read, or to false when the deployment is stopping.
    pub async fn changed(&mut self) -> bool {
        let draining = &self.source.binding.context().shutdown.draining;
        let changed = draining.run_until_cancelled(self.changes.changed()).await;
        self.changes.mark_changed();
        changed.is_some()
    }

    /// Records that the answer ends with the event `given`, if it has any of this feed. Gives the
    /// feed's part of the next cursor.
    pub async fn close(
        self,
        given: Option<u64>,
        had_cursor: bool,
    ) -> Result<(String, u64), ToolError> {
        let reader = &self.source.binding.reader;
        if let Some(through) = given {
            reader.note_answer(through, had_cursor).await?;
        } else if self.passed > self.start {
            let passed = Acknowledgement::Through(self.passed);
            reader.acknowledge(passed).await?;
        }
        Ok((self.source.tag(), given.unwrap_or(self.passed)))
    }
}
