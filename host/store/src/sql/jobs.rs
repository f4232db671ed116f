use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::columns::{signed, split, subscriber};
use super::commit::ROW_OVERHEAD;
use crate::clock::after;
use crate::database::{Batch, Db, Row};
use crate::entries::PAGE_BYTES;
use crate::jobs::{JobChange, Settlement};
use crate::scope::ScopeId;
use crate::{Due, Error, Job, JobKind, Jobs, Millis, NewJob, Result};

/// A clock that steps back by less than this is being corrected, and only delays jobs by as much.
const CLOCK_STEP: Millis = 1000;

#[derive(Default)]
pub(super) struct Growth {
    pub jobs: i64,
    pub bytes: i64,
}

impl Growth {
    /// Counts a job in or out, given the length of its name and body.
    fn count(&mut self, sign: i64, length: i64) {
        self.jobs += sign;
        self.bytes += sign * (length + ROW_OVERHEAD);
    }
}

impl Db {
    /// Must run in a snapshot.
    pub fn jobs(
        &self,
        scope: ScopeId,
        kind: JobKind,
        sets: &[String],
        skip: &[i64],
        limit: usize,
    ) -> Result<Jobs> {
        // The first read fixes the snapshot. With the clock read after it, no job in view can seem
        // to be set in the future.
        if !self.exists(
            "SELECT 1 FROM jobs WHERE scope = ? AND kind = ?",
            (scope, kind),
        )? {
            return Ok(Jobs::default());
        }
        let now = self.now();
        let skip: HashSet<i64> = skip.iter().copied().collect();
        let by_id = kind == JobKind::Socket;
        let (mut due, mut next) = (BTreeSet::new(), None::<Millis>);
        for set in sets {
            let first = |sql, time, count: usize| -> Result<Vec<(Millis, i64)>> {
                let limit = skip.len().saturating_add(count);
                let rows = self.take(sql, (scope, kind, set, time), limit, |row| {
                    <(Millis, i64)>::try_from(row)
                })?;
                Ok(rows
                    .into_iter()
                    .filter(|(_, id)| !skip.contains(id))
                    .take(count)
                    .collect())
            };
            let reached = "SELECT due, id FROM jobs INDEXED BY jobs_by_due
                           WHERE scope = ? AND kind = ? AND feature_set = ? AND due <= ? ORDER BY due, id";
            let set_back = "SELECT due, id FROM jobs INDEXED BY jobs_by_since
                            WHERE scope = ? AND kind = ? AND feature_set = ? AND since > ? ORDER BY due, id";
            let later = "SELECT due, id FROM jobs INDEXED BY jobs_by_due
                         WHERE scope = ?1 AND kind = ?2 AND feature_set = ?3 AND due > ?4 ORDER BY due, id";
            let count = if by_id { usize::MAX } else { limit };
            for (at, id) in [
                first(reached, now, count)?,
                first(set_back, now + CLOCK_STEP, count)?,
            ]
            .concat()
            {
                due.insert((if by_id { 0 } else { at }, id));
            }
            next = first(later, now, 1)?
                .into_iter()
                .map(|(at, _)| at)
                .chain(next)
                .min();
        }

        let (mut page, mut bytes) = (Vec::new(), 0);
        for (_, id) in due.into_iter().take(limit) {
            let sql = "SELECT id, kind, name, feature_set, owner_identity, owner_name, due, attempts, firing, body
                       FROM jobs WHERE id = ?";
            let Some(job) = self.first(sql, [id], job)? else {
                continue;
            };
            bytes += job.body.len();
            page.push(job);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(Jobs {
            due: page,
            next: next.map(|at| Duration::from_millis(at.abs_diff(now))),
        })
    }

    pub fn all_jobs(&self, scope: ScopeId, kind: JobKind) -> Result<Vec<Job>> {
        let sql = "SELECT id, kind, name, feature_set, owner_identity, owner_name, due, attempts, firing, body
                   FROM jobs WHERE scope = ? AND kind = ? ORDER BY due, id";
        self.all(sql, (scope, kind), job)
    }

    pub fn job_exists(&self, scope: ScopeId, id: i64) -> Result<bool> {
        self.exists("SELECT 1 FROM jobs WHERE id = ? AND scope = ?", (id, scope))
    }

    /// The `due` and `since` columns.
    fn schedule(&self, due: Due) -> (Millis, Option<Millis>) {
        let now = self.now();
        match due {
            Due::At(at) => (at, None),
            Due::In(wait) => (after(now, wait), Some(now)),
        }
    }
}

impl Batch {
    pub fn postpone(&self, scope: ScopeId, id: i64, firing: i64, by: Duration) -> Result<()> {
        let (due, since) = self.schedule(Due::In(by));
        let sql = "UPDATE jobs SET due = ?, since = ?, attempts = min(attempts + 1, 4294967295)
                   WHERE id = ? AND scope = ? AND firing = ?";
        if self.run(sql, (due, since, id, scope, firing))? > 0 {
            self.announce(scope, crate::ChangeTopic::Jobs);
        }
        Ok(())
    }

    pub(super) fn settle_jobs(&self, scope: ScopeId, settled: &[Settlement]) -> Result<Growth> {
        let mut growth = Growth::default();
        for Settlement { id, firing, next } in settled {
            let sql =
                "SELECT name, length(body) FROM jobs WHERE id = ? AND scope = ? AND firing = ?";
            let length = self
                .first(sql, (id, scope, firing), length)?
                .ok_or(Error::Fenced)?;
            if let Some(next) = next {
                let (due, since) = self.schedule(*next);
                let sql = "UPDATE jobs SET due = ?, since = ?, attempts = 0, firing = firing + 1 WHERE id = ?";
                self.send(sql, (due, since, id))?;
            } else {
                self.send("DELETE FROM jobs WHERE id = ?", [id])?;
                growth.count(-1, length);
            }
            self.announce(scope, crate::ChangeTopic::Jobs);
        }
        Ok(growth)
    }

    pub(super) fn change_jobs(
        &self,
        scope: ScopeId,
        changes: &[JobChange],
        growth: &mut Growth,
    ) -> Result<()> {
        for change in changes {
            match change {
                JobChange::Put(job) => self.put_job(scope, job, growth)?,
                JobChange::Cancel(kind, name) => self.cancel_job(scope, *kind, name, growth)?,
            }
        }
        Ok(())
    }

    fn put_job(&self, scope: ScopeId, job: &NewJob, growth: &mut Growth) -> Result<()> {
        let NewJob {
            kind,
            name,
            feature_set,
            owner,
            body,
            due,
            keep_if_same,
        } = job;
        let (identity, owner_name) = split(owner);
        self.announce(scope, crate::ChangeTopic::Jobs);
        let sql = "UPDATE jobs SET feature_set = ?, owner_identity = ?, owner_name = ?
                   WHERE scope = ? AND kind = ? AND name = ? AND body = ?";
        if *keep_if_same
            && self.run(
                sql,
                (feature_set, identity, owner_name, scope, kind, name, body),
            )? > 0
        {
            return Ok(());
        }
        self.cancel_job(scope, *kind, name, growth)?;
        let (due, since) = self.schedule(*due);
        let sql = "INSERT INTO jobs (scope, kind, name, feature_set, owner_identity, owner_name, due, since, body)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.send(
            sql,
            (
                scope,
                kind,
                name,
                feature_set,
                identity,
                owner_name,
                due,
                since,
                body,
            ),
        )?;
        growth.count(1, signed(name.len() + body.len()));
        Ok(())
    }

    fn cancel_job(
        &self,
        scope: ScopeId,
        kind: JobKind,
        name: &str,
        growth: &mut Growth,
    ) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE scope = ? AND kind = ? AND name = ? RETURNING name, length(body)";
        for length in self.all(sql, (scope, kind, name), length)? {
            growth.count(-1, length);
            self.announce(scope, crate::ChangeTopic::Jobs);
        }
        Ok(())
    }
}

/// Returns the length of a name and a body. The name is measured here, since PostgreSQL may store
/// it escaped.
fn length(row: &Row) -> Result<i64> {
    Ok(signed(row.get::<String>(0)?.len()) + row.get::<i64>(1)?)
}

fn job(row: &Row) -> Result<Job> {
    Ok(Job {
        id: row.get(0)?,
        kind: row.get(1)?,
        name: row.get(2)?,
        feature_set: row.get(3)?,
        owner: subscriber(row, 4)?,
        due: row.get(6)?,
        attempts: row.get(7)?,
        firing: row.get(8)?,
        body: row.get(9)?,
    })
}
