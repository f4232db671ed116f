//! End-to-end tests: the real binary, real guests and real sockets, one module to a topic.
//!
//! `make test` builds what they need and runs them. After that, `cargo test --test e2e FILTER` runs
//! some. A module that needs another program has a row in `scripts/suites.txt`.

pub mod harness;

mod adding;
mod approval;
mod authentication;
mod authoring;
mod background;
mod bad_messages;
mod bad_start;
mod callbacks;
mod clients;
mod clock;
mod cluster;
mod commands;
mod components;
mod containment;
mod crashes;
mod credentials;
mod delivery;
mod demo;
mod every_receiver;
mod feeds;
mod fetch;
mod files;
mod first_run;
mod folders;
mod full_store;
mod github;
mod grants;
mod handshake;
mod hosting;
mod inline;
mod javascript;
mod languages;
mod layers;
mod limits;
mod live_commands;
mod manual;
mod matrix;
mod mcp;
mod mcpl;
mod memory;
mod network;
mod official_suite;
mod plain;
mod python;
mod ranges;
mod references;
mod registries;
mod release;
mod remote;
mod sdk_http;
mod secret_files;
mod secrets;
mod serve;
mod sqlite;
mod store;
mod third_party;
mod ticker;
mod tls;
mod wrap;
