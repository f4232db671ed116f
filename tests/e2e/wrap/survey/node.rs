//! A surveyed server under Node.

use std::{env, fs, path::Path};

use serde_json::Value;
use tokio::process::Command;

use super::{entry::Entry, stage::Stage};
use crate::harness::{checkout, program};

pub fn command(entry: &Entry, prefix: &Path, stage: &Stage) -> Command {
    let name = entry.name_and_version().0;
    let package = prefix.join("node_modules").join(name);
    if !package.exists() {
        install(entry, prefix);
    }
    let manifest = fs::read(package.join("package.json")).unwrap();
    let bins = serde_json::from_slice::<Value>(&manifest).unwrap()["bin"].take();
    let script = match &bins {
        Value::Object(named) => {
            let chosen = entry.bin().or(name.rsplit('/').next()).unwrap();
            named.get(chosen).or(named.values().next()).unwrap()
        }
        only => only,
    };
    let mut node = Command::new(program("node"));
    node.arg("--require")
        .arg(checkout().join("tests/wrapped/survey/confine.cjs"))
        .arg(package.join(script.as_str().unwrap()));
    node.env_clear()
        .env("PATH", env::var_os("PATH").unwrap())
        .env("NODE_EXTRA_CA_CERTS", stage.mock.authority_file())
        .env("SURVEY_MOCK_PORT", stage.mock.port.to_string());
    node.envs(entry.unbuilt.iter().map(|file| ("SURVEY_UNBUILT", file)));
    if let Some(port) = stage.database_port {
        node.env("SURVEY_DATABASE_PORT", port.to_string());
    }
    node
}

fn install(entry: &Entry, prefix: &Path) {
    fs::create_dir_all(prefix).unwrap();
    let installed = std::process::Command::new(checkout().join("scripts/with"))
        .args(["node", "20", "npm", "install", "--ignore-scripts"])
        .args(["--no-audit", "--no-fund", "--prefer-offline", "--prefix"])
        .arg(prefix)
        .arg(entry.spec())
        .current_dir(checkout())
        .output()
        .unwrap();
    assert!(installed.status.success(), "{installed:?}");
}
