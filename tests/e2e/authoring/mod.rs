//! The commands for authors. `languages` has `new` and `build` for each language.

mod dev;
mod harness;
mod webhooks;
