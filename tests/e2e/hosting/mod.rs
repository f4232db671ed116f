//! `vivarium serve` with many tenants.

mod aggregate;
mod console;
mod control;
mod disk;
mod oauth;
mod observe;
mod postgres;
mod quotas;
mod routes;
mod unloading;
