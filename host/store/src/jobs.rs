//! One durable queue for timers, host-sent requests and socket commands. Bodies are opaque here.

use std::time::Duration;

use crate::error::check_length;
use crate::{Millis, Result, Scope, SubscriberId, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobKind {
    Timer,
    Request,
    Socket,
    Inference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// Follows the wall clock.
    At(Millis),
    /// Counts from the commit. Also due at once if the clock goes back to more than a second before
    /// that.
    In(Duration),
}

#[derive(Clone, Debug)]
pub struct NewJob {
    pub kind: JobKind,
    /// Replaces the job of this kind and name.
    pub name: String,
    /// Names the queue that it waits in: its feature set, empty for none, or for a socket command
    /// its socket.
    pub feature_set: String,
    pub owner: Option<SubscriberId>,
    pub body: Vec<u8>,
    pub due: Due,
    /// An existing job with an equal body keeps its id and due time.
    pub keep_if_same: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// Never reused, new on replacement, and rising in the order that jobs were put.
    pub id: i64,
    pub kind: JobKind,
    pub name: String,
    pub feature_set: String,
    pub owner: Option<SubscriberId>,
    pub body: Vec<u8>,
    pub due: Millis,
    pub attempts: u32,
    /// Tells apart the firings of a job that repeats.
    pub firing: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    /// The jobs that are due, by due time and then id; socket commands by id alone. Large bodies
    /// may make the list shorter than the limit.
    pub due: Vec<Job>,
    /// The wait for the first job that is not yet due.
    pub next: Option<Duration>,
}

pub(crate) enum JobChange {
    Put(NewJob),
    Cancel(JobKind, String),
}

pub(crate) struct Settlement {
    pub id: i64,
    pub firing: i64,
    pub next: Option<Due>,
}

const MAX_NAME: usize = 1024;

impl Scope {
    /// The due jobs of the listed feature sets. List `""` for those that belong to none.
    pub async fn jobs(
        &self,
        kind: JobKind,
        feature_sets: &[&str],
        skip_ids: &[i64],
        limit: usize,
    ) -> Result<Jobs> {
        let (sets, skip) = (
            Vec::from_iter(feature_sets.iter().map(ToString::to_string)),
            skip_ids.to_vec(),
        );
        self.snapshot(move |db, scope| db.jobs(scope, kind, &sets, &skip, limit))
            .await
    }

    /// Every job of a kind, due or not, soonest first.
    pub async fn all_jobs(&self, kind: JobKind) -> Result<Vec<Job>> {
        self.read(move |db, scope| db.all_jobs(scope, kind)).await
    }

    pub async fn job_exists(&self, id: i64) -> Result<bool> {
        self.read(move |db, scope| db.job_exists(scope, id)).await
    }

    /// Counts a failed attempt and delays the next. Does nothing if that firing was settled,
    /// replaced or cancelled.
    pub async fn postpone(&self, job: &Job, by: Duration) -> Result<()> {
        let (id, firing) = (job.id, job.firing);
        self.write(move |batch, scope| batch.postpone(scope, id, firing, by))
            .await
    }
}

impl Transaction {
    pub fn put_job(&mut self, job: NewJob) -> Result<()> {
        check_length("a name", &job.name, MAX_NAME)?;
        self.writes.charge(
            job.name.len() + job.feature_set.len() + job.body.len(),
            None,
        )?;
        self.writes.jobs.push(JobChange::Put(job));
        Ok(())
    }

    pub fn cancel_job(&mut self, kind: JobKind, name: &str) -> Result<()> {
        check_length("a name", name, MAX_NAME)?;
        self.writes.charge(name.len(), None)?;
        self.writes
            .jobs
            .push(JobChange::Cancel(kind, name.to_owned()));
        Ok(())
    }

    /// Consumes this firing of the job, or schedules its next, before the transaction's own puts
    /// and cancels. The commit fails with `Fenced` if the firing was already settled, replaced or
    /// cancelled.
    pub fn settle_job(&mut self, job: &Job, next: Option<Due>) {
        self.writes.settled.retain(|settled| settled.id != job.id);
        self.writes.settled.push(Settlement {
            id: job.id,
            firing: job.firing,
            next,
        });
    }
}
