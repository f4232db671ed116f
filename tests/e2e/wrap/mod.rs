//! `vivarium wrap`: Node servers run unchanged, and none of their code runs outside the sandbox.

mod alike;
mod command;
mod discord;
mod live;
mod loading;
mod lodger;
mod node;
mod official;
mod pins;
mod postgres;
mod python;
mod sockets;
mod survey;
mod verdict;

use std::{env, path::PathBuf};

use tokio::process::Command;

use crate::harness::{Finished, Folder, checkout, vivarium};

/// Something that `make wrapped` made.
pub fn made(name: &str) -> PathBuf {
    let path = checkout().join("target/wrapped").join(name);
    assert!(
        path.exists(),
        "{} is missing: run `make wrapped`",
        path.display()
    );
    path
}

/// `vivarium wrap`, into `server.wasm` in this folder. npm needs the network settings of whoever
/// runs the tests.
fn wrap_command(server: &str, into: &Folder, flags: &[&str]) -> Command {
    // The runtime is in the cache once this is, and takes too long to build in a test.
    made("probe.wasm");
    let paths = env::split_paths(&env::var_os("PATH").unwrap()).collect::<Vec<_>>();
    let mut command = vivarium(&["wrap", server, "-o", "server.wasm"]);
    command.env(
        "PATH",
        env::join_paths([checkout().join(".tools/bin")].into_iter().chain(paths)).unwrap(),
    );
    command.envs(env::vars().filter(|(name, _)| name.to_uppercase().ends_with("_PROXY")));
    command.args(flags).current_dir(into.path());
    command
}

async fn wrap(folder: &Folder, flags: &[&str]) -> Finished {
    Finished::of(&mut wrap_command(".", folder, flags)).await
}
