//! The tests of SQLite over again, with `Setup` on PostgreSQL and S3, and those of what only they
//! have.
#![expect(
    clippy::duplicate_mod,
    reason = "one suite runs against both back ends"
)]

#[path = "../audit.rs"]
mod audit;
#[path = "../blobs.rs"]
mod blobs;
#[path = "../home.rs"]
mod home;
#[path = "../idleness.rs"]
mod idleness;
#[path = "../jobs.rs"]
mod jobs;
#[path = "../leases.rs"]
mod leases;
#[path = "../model.rs"]
mod model;
#[path = "../outbox.rs"]
mod outbox;
#[path = "../retention.rs"]
mod retention;
#[path = "../stand_in.rs"]
mod stand_in;
#[path = "../transactions.rs"]
mod transactions;
#[path = "../usage.rs"]
mod usage;

mod copies;
mod faults;
mod places;
mod relay;

use super::*;

type Setup = setup::Setup<true>;
