//! Other people's MCP clients, and what the command line prints for them. `tests/clients/README.md`
//! has the tour.

mod configuration;
mod formats;
mod inspector;
mod large_events;
mod referee;
mod sdks;
mod stage;
