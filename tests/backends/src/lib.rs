//! Real [`Postgres`], [`MongoDb`], [`S3`] and [`Nginx`] servers on loopback, for tests.
//!
//! `shared` starts one for the whole process, and each test takes a database or a prefix of its
//! own. A server ends, and its files go, when it is dropped or the process ends in any way. Every
//! method blocks, and panics on failure.

mod mongodb;
mod nginx;
mod postgres;
#[cfg(feature = "s3")]
mod s3;
mod server;

pub use mongodb::MongoDb;
pub use nginx::Nginx;
pub use postgres::Postgres;
#[cfg(feature = "s3")]
pub use s3::S3;
pub use server::free_ports;
