//! A surveyed server under CPython 3.14, which is the version that wrapped servers run on.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::{entry::Entry, stage::Stage};
use crate::{harness::checkout, wrap::made};

/// Each HTTP library reads its own.
const AUTHORITY_VARIABLES: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"];

fn cpython() -> PathBuf {
    made("cpython/bin/python3.14")
}

pub fn command(entry: &Entry, prefix: &Path, stage: &Stage) -> Command {
    if !prefix.exists() {
        install(entry, prefix);
    }
    let mut python = Command::new(cpython());
    python
        .args(["-P", "-S"])
        .arg(checkout().join("tests/wrapped/survey/confine.py"))
        .arg(entry.name_and_version().0)
        .args(entry.bin())
        .arg("--");
    python
        .env_clear()
        .env("PYTHONPATH", prefix)
        .envs(AUTHORITY_VARIABLES.map(|name| (name, stage.mock.authority_file())))
        .env("SURVEY_MOCK_PORT", stage.mock.port.to_string());
    python
}

fn install(entry: &Entry, prefix: &Path) {
    let flags = entry.wrap.iter();
    let installed = std::process::Command::new(checkout().join(".tools/clients/bin/uv"))
        .args(["pip", "install", "--only-binary=:all:", "--python"])
        .arg(cpython())
        .arg("--target")
        .arg(prefix)
        .arg(entry.spec())
        .args(flags.filter_map(|flag| flag.strip_prefix("--with=")))
        .output()
        .unwrap();
    assert!(installed.status.success(), "{installed:?}");
}
