//! One window of Claude Code, among the others that share its subscriber and its store.
//!
//! A window sends the events of its own lane. The newest one also leads: it sends those of the
//! common lane, and of the lanes whose windows have closed.

use std::sync::Arc;

use tokio::time::{sleep, timeout};
use vivarium_protocol::{Edge, Method};
use vivarium_store::{ChangeTopic, Event, Result, Take, random_id};

use super::{
    lanes::{COMMON, Cursors, Lanes},
    notice,
};
use crate::{
    backoff::{IDLE_POLL, SLOW_POLL, backoff},
    delivery::{
        lease::LeaseGuard,
        plain::{Acknowledgement, Shown},
    },
    session::Binding,
};

const PAGE: usize = 64;
/// A window that opens is sent this many of the events that waited, and the number of the rest.
const BACKLOG: u64 = 20;

pub(super) struct Window {
    binding: Arc<Binding>,
    edge: Edge,
    lanes: Lanes,
    /// The name of the window's own lane.
    id: String,
    presence: Option<LeaseGuard>,
    lead: Option<LeaseGuard>,
    /// The newest event when the window opened.
    head: u64,
    /// The last event that `read_events` had seen acknowledged by then.
    acknowledged: u64,
    /// How far this window has sent each lane, even if the store could not note that.
    sent: Cursors,
}

impl Window {
    /// From now on, what the session's calls cause is for this window.
    pub async fn open(binding: &Arc<Binding>, edge: Edge) -> Result<Self> {
        let (scope, id) = (&binding.context().scope, random_id());
        let lanes = Lanes::new(scope, binding.guard.subscriber());
        let (marks, head) = binding.reader.acknowledge(Acknowledgement::Nothing).await?;
        let presence = LeaseGuard::acquire(scope, &lanes.lease_of(&id), Take::Over).await?;
        lanes.write(vec![(id.clone(), Some(head))]).await?;
        binding.guard.set_window(&id);
        Ok(Self {
            binding: binding.clone(),
            edge,
            lanes,
            id,
            presence,
            lead: None,
            head,
            acknowledged: marks.acknowledged,
            sent: Cursors::new(),
        })
    }

    /// Sends for as long as it is polled.
    pub async fn run(mut self) {
        let context = self.binding.context().clone();
        let topics = [ChangeTopic::Events, ChangeTopic::Leases];
        let mut changes = context.scope.changes(&topics);
        let (mut take, mut failures) = (Take::Over, 0);
        loop {
            changes.mark_unchanged();
            match self.send_page(take).await {
                Ok(may_have_more) => {
                    (take, failures) = (Take::IfFree, 0);
                    if !may_have_more {
                        let _ = timeout(IDLE_POLL, changes.changed()).await;
                    }
                }
                Err(error) => {
                    context.warn(format_args!("Events are waiting for the store: {error}"));
                    sleep(backoff(failures).min(SLOW_POLL)).await;
                    failures += 1;
                }
            }
        }
    }

    /// Gives true if more events may follow.
    async fn send_page(&mut self, take: Take) -> Result<bool> {
        self.renew_leases(take).await?;
        let stored = self.lanes.read().await?;
        let mut served = self.served(&stored).await?;
        let mut unsent = self.skip_backlog(&mut served);

        let scope = &self.binding.context().scope;
        let from = served.values().copied().min().unwrap_or(self.head);
        let page = scope.events_after(from, PAGE).await?;
        self.binding.context().catch_up_with(&page).await;
        let end = match page.last() {
            Some(event) => event.seq,
            None => served.values().copied().fold(self.head, u64::max),
        };
        // Events are numbered without gaps, so a gap counts those that are no longer kept.
        let gone = page.first().map_or(end, |event| event.seq - 1);
        unsent += served.get(COMMON).map_or(0, |it| gone.saturating_sub(*it));
        if unsent > 0 {
            let slot = self.binding.agent.peer.reserve().await;
            slot.notify(Method::ClaudeChannel, notice::of_unsent(unsent));
        }
        for event in &page {
            let window = event.window.as_deref();
            let lane = window.filter(|it| *it == self.id || stored.contains_key(*it));
            let cursor = served.get(lane.unwrap_or(COMMON));
            if cursor.is_some_and(|cursor| event.seq > *cursor) {
                self.send(event).await;
            }
        }

        for cursor in served.values_mut() {
            *cursor = end.max(*cursor);
        }
        let changes = self.changes(&stored, &served);
        self.sent = served;
        self.lanes.write(changes).await?;
        Ok(Event::may_follow(&page, PAGE))
    }

    /// Other hosts take the leases of one that falls silent, as a laptop does when it sleeps.
    async fn renew_leases(&mut self, take: Take) -> Result<()> {
        let scope = &self.binding.context().scope;
        for (lease, lane) in [(&mut self.presence, &*self.id), (&mut self.lead, COMMON)] {
            if let Some(held) = lease
                && scope.holds(held).await?
            {
                continue;
            }
            *lease = LeaseGuard::acquire(scope, &self.lanes.lease_of(lane), take).await?;
        }
        Ok(())
    }

    /// The lanes that are this window's to send at this moment.
    async fn served(&self, stored: &Cursors) -> Result<Cursors> {
        let common = stored.get(COMMON).copied().unwrap_or(0);
        let own = stored.get(&self.id).copied().unwrap_or(common);
        let mut served = Cursors::from([(self.id.clone(), own)]);
        if self.lead.is_some() {
            served.insert(COMMON.into(), common);
            let scope = &self.binding.context().scope;
            for (lane, cursor) in stored {
                if !served.contains_key(lane) && !scope.is_leased(self.lanes.lease_of(lane)).await?
                {
                    served.insert(lane.clone(), *cursor);
                }
            }
        }
        for (lane, cursor) in &mut served {
            let sent = self.sent.get(lane).copied().unwrap_or(0);
            *cursor = (*cursor).max(sent).max(self.acknowledged);
        }
        Ok(served)
    }

    /// Moves the lanes past all but the last of the events that waited for this window to open.
    /// Gives the number of events that this passes over.
    fn skip_backlog(&self, served: &mut Cursors) -> u64 {
        let (floor, mut skipped) = (self.head.saturating_sub(BACKLOG), 0);
        for cursor in served.values_mut() {
            skipped = skipped.max(floor.saturating_sub(*cursor));
            *cursor = floor.max(*cursor);
        }
        skipped
    }

    /// The lane of a closed window goes once it is level with the common one.
    fn changes(&self, stored: &Cursors, served: &Cursors) -> Vec<(String, Option<u64>)> {
        let change = |(lane, cursor): (&String, &u64)| {
            let is_closed = lane != COMMON && *lane != self.id;
            let is_done = is_closed && served.get(COMMON) == Some(cursor);
            let cursor = (!is_done).then_some(*cursor);
            (cursor != stored.get(lane).copied()).then(|| (lane.clone(), cursor))
        };
        served.iter().filter_map(change).collect()
    }

    async fn send(&self, event: &Event) {
        let slot = self.binding.agent.peer.reserve().await;
        if self.binding.guard.may_take(event) {
            let shown = Shown::new(&self.binding, &self.edge, event).fit(0);
            slot.notify(Method::ClaudeChannel, notice::of_event(shown));
        }
    }
}
