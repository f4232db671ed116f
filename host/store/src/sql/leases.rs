//! Leases, and the heartbeat that keeps a host's leases and transient subscribers alive.

use std::sync::atomic::Ordering;

use crate::database::{Batch, Db, Row};
use crate::scope::ScopeId;
use crate::sqlite::lifeline;
use crate::{Lease, Millis, Result, Take};

const LIFE: Millis = 5000;

#[derive(Clone, PartialEq)]
pub(crate) struct Heartbeat {
    pub host: String,
    at: Millis,
}

impl Db {
    /// `now` is read after the heartbeat, which can then be in the future only if the clock was set
    /// back. That counts as silence: a live host soon beats again, and a dead one must not hold on
    /// until time catches up.
    pub(super) fn is_live(&self, heartbeat: &Heartbeat, now: Millis) -> bool {
        let is_recent = (0..LIFE).contains(&now.saturating_sub(heartbeat.at));
        let is_cut = || {
            self.host
                .dir()
                .is_some_and(|dir| lifeline::is_cut(dir, &heartbeat.host))
        };
        heartbeat.host == self.host.id || is_recent && !is_cut()
    }

    /// A dead host's file stays for as long as its heartbeat does, which would look alive without
    /// it.
    pub fn remove_cut_lifelines(&self) {
        let has_heartbeat = |host: &str| {
            self.exists("SELECT 1 FROM hosts WHERE id = ?", [host])
                .unwrap_or(true)
        };
        self.host
            .dir()
            .inspect(|dir| lifeline::remove_cut(dir, has_heartbeat));
    }

    /// Whether another host has the store open.
    pub fn has_other_hosts(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
                   AND application_name LIKE 'vivarium %' AND application_name != current_setting('application_name')";
        self.host.dir().map_or_else(
            || self.exists(sql, ()),
            |dir| Ok(lifeline::has_others(dir, &self.host.id)),
        )
    }

    pub fn is_leased(&self, scope: ScopeId, name: &str) -> Result<bool> {
        let sql = "SELECT host, beat FROM leases JOIN hosts ON hosts.id = host WHERE scope = ? AND name = ?";
        let Some(holder) = self.first(sql, (scope, name), heartbeat)? else {
            return Ok(false);
        };
        Ok(self.is_live(&holder, self.exact_now()?))
    }

    /// A lease that has lapsed still holds until somebody takes it, since nobody else can have
    /// acted under it.
    pub fn holds(&self, scope: ScopeId, lease: &Lease) -> Result<bool> {
        self.exists(
            "SELECT 1 FROM leases WHERE epoch = ? AND scope = ?",
            (lease.epoch, scope),
        )
    }

    pub fn silent_hosts(&self) -> Result<Vec<Heartbeat>> {
        let mut hosts = self.all("SELECT id, beat FROM hosts", (), heartbeat)?;
        let now = self.exact_now()?;
        hosts.retain(|host| !self.is_live(host, now));
        Ok(hosts)
    }

    /// The scopes where the host has a lease or a transient subscriber.
    pub fn scopes_held_by(&self, host: &str) -> Result<Vec<ScopeId>> {
        let sql = "SELECT scope FROM leases WHERE host = ?1 UNION SELECT scope FROM subscribers WHERE host = ?1";
        self.all(sql, [host], |row| row.get(0))
    }

    fn holds_anything(&self, host: &str) -> Result<bool> {
        self.exists("SELECT 1 FROM leases WHERE host = ?1 UNION ALL SELECT 1 FROM subscribers WHERE host = ?1", [host])
    }
}

impl Batch {
    pub fn acquire(&self, scope: ScopeId, name: &str, take: Take) -> Result<Option<Lease>> {
        self.require_order()?;
        if take == Take::IfFree && self.is_leased(scope, name)? {
            return Ok(None);
        }
        self.start_beating()?;
        self.send(
            "DELETE FROM leases WHERE scope = ? AND name = ?",
            (scope, name),
        )?;
        self.announce(scope, crate::ChangeTopic::Leases);
        self.add_lease(scope, name).map(Some)
    }

    pub(super) fn add_lease(&self, scope: ScopeId, name: &str) -> Result<Lease> {
        let sql = "INSERT INTO leases (scope, name, host) VALUES (?, ?, ?) RETURNING epoch";
        self.row(sql, (scope, name, &self.host.id))
            .map(|(epoch,)| Lease { epoch })
    }

    pub fn release(&self, scope: ScopeId, lease: &Lease) -> Result<()> {
        let sql = "DELETE FROM leases WHERE epoch = ? AND scope = ? AND host = ?";
        if self.run(sql, (lease.epoch, scope, &self.host.id))? > 0 {
            self.announce(scope, crate::ChangeTopic::Leases);
        }
        Ok(())
    }

    pub(super) fn start_beating(&self) -> Result<()> {
        self.host.beating.store(true, Ordering::SeqCst);
        let Some(dir) = self.host.dir() else {
            // Writing the row each time would have this host's scopes take turns for it.
            let sql = "SELECT 1 FROM hosts WHERE id = ? AND beat > ?";
            return if self.exists(sql, (&self.host.id, self.now() - LIFE / 2))? {
                Ok(())
            } else {
                self.write_beat()
            };
        };
        // Not left to the upkeep thread, or hosts that each die young would pile up transient
        // subscribers.
        let others: Vec<String> = self.all(
            "SELECT id FROM hosts WHERE id != ?",
            [&self.host.id],
            |row| row.get(0),
        )?;
        for host in others.iter().filter(|host| lifeline::is_cut(dir, host)) {
            self.clear_host(host)?;
        }
        self.write_beat()
    }

    fn write_beat(&self) -> Result<()> {
        let sql =
            "INSERT INTO hosts (id, beat) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET beat = ?2";
        self.send(sql, (&self.host.id, self.exact_now()?))
    }

    /// Renews the heartbeat. With SQLite, where nothing can be acquired meanwhile, ends it if
    /// nothing depends on it.
    pub fn beat(&self) -> Result<()> {
        if self.host.dir().is_none() {
            return self.write_beat();
        }
        if self.holds_anything(&self.host.id)? {
            return self.start_beating();
        }
        self.host.beating.store(false, Ordering::SeqCst);
        self.clear_host(&self.host.id)
    }

    pub fn stop_beating(&self) -> Result<()> {
        self.send("UPDATE hosts SET beat = 0 WHERE id = ?", [&self.host.id])
    }

    /// Does nothing if the host has beaten since.
    pub fn clear_dead_host_from(&self, scope: ScopeId, last: &Heartbeat) -> Result<()> {
        if self.exists(
            "SELECT 1 FROM hosts WHERE id = ? AND beat = ?",
            (&last.host, last.at),
        )? {
            self.clear_host_from(scope, &last.host)?;
        }
        Ok(())
    }

    /// Deletes a dead host's row, unless the host has beaten since. The row stays for as long as
    /// anything has yet to be cleared.
    pub fn forget_dead_host(&self, last: &Heartbeat) -> Result<()> {
        if !self.holds_anything(&last.host)? {
            self.send(
                "DELETE FROM hosts WHERE id = ? AND beat = ?",
                (&last.host, last.at),
            )?;
        }
        Ok(())
    }

    pub fn clear_host_from(&self, scope: ScopeId, host: &str) -> Result<()> {
        if self.run(
            "DELETE FROM leases WHERE scope = ? AND host = ?",
            (scope, host),
        )? > 0
        {
            self.announce(scope, crate::ChangeTopic::Leases);
        }
        if self.run(
            "DELETE FROM subscribers WHERE scope = ? AND host = ?",
            (scope, host),
        )? > 0
        {
            self.subscribers_changed(scope)?;
        }
        Ok(())
    }

    /// Clears a host from every scope at once. Only SQLite can, since its one lane covers them all.
    pub fn clear_host(&self, host: &str) -> Result<()> {
        for scope in self.scopes_held_by(host)? {
            self.clear_host_from(scope, host)?;
        }
        self.send("DELETE FROM hosts WHERE id = ?", [host])
    }
}

pub(super) fn heartbeat(row: &Row) -> Result<Heartbeat> {
    Ok(Heartbeat {
        host: row.get(0)?,
        at: row.get(1)?,
    })
}
