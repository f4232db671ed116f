//! SQLite on the folder named `root`.
//!
//! It takes turns with other programs by SQLite's own locks (`lock`), which the host provides and `vfs` hands to
//! SQLite. WASI has no shared memory, so a database in WAL mode is read with an index of our own (`read`), and
//! written only while no other program has it open (`connection`).

mod connection;
mod csv;
mod database;
mod lock;
mod parameters;
mod query;
mod read;
mod rows;
mod schema;
mod script;
mod search;
mod stamp;
mod vfs;
mod waiting;
mod write;

/// The most data that a result carries inline.
const INLINE_BYTES: usize = 32 << 10;
