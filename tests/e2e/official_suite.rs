//! MCP's official conformance suite as the client of the `conformance` guest, and as a remote server.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{
    Finished, Folder, Host, Run, binary, checkout, command, files_under, program,
};

/// The suite has this scenario but never runs it: its one check is a note that it awaits a rewrite.
const SKIPPED_BY_THE_SUITE: &str = "tasks-status-notifications";

/// This scenario gives some answers only half a second, which a busy machine can miss.
const IMPATIENT: &str = "server-stateless";
const IMPATIENT_RERUNS: usize = 3;

fn package() -> PathBuf {
    let folder =
        checkout().join("conformance/official/node_modules/@modelcontextprotocol/conformance");
    assert!(
        folder.exists(),
        "{} is missing: run `make programs`",
        folder.display()
    );
    folder
}

/// A host whose plugin is compiled, so that no scenario waits for that.
async fn warm_host() -> Host {
    let host = Run::plugin("conformance")
        .flags(&["--no-auth"])
        .listen()
        .await;
    assert_eq!(
        host.http_session()
            .await
            .call("greet", json!({"name": "suite"}))
            .await
            .text(),
        "Hello, suite!"
    );
    host
}

/// The scenarios that count towards a revision's score, from the suite's own list.
fn scored(revision: &str) -> Vec<String> {
    let list = fs::read_to_string(package().join(format!("requirements/{revision}.yaml"))).unwrap();
    let section = list.lines().skip_while(|line| *line != "server:").skip(1);
    section
        .map_while(|line| line.strip_prefix("  - "))
        .map(Into::into)
        .collect()
}

/// The checks of each scenario that ran.
struct Report(BTreeMap<String, Vec<Value>>);

impl Report {
    async fn of(host: &Host, selection: &[&str]) -> Self {
        let subject = ["server", "--url", &host.http];
        Self::run(subject, selection, "server-").await
    }

    async fn of_the_host_as_client(scenario: &str, revision: &str) -> Self {
        let client = checkout().join("tests/clients/official-client.js");
        let words = [program("node"), client, binary()];
        let line = words.map(|word| word.display().to_string()).join(" ");
        let selection = ["--scenario", scenario, "--spec-version", revision];
        Self::run(["client", "--command", &line], &selection, "").await
    }

    /// The suite names each folder of results by `prefix`, the scenario and the time.
    async fn run(subject: [&str; 3], selection: &[&str], prefix: &str) -> Self {
        let results = Folder::empty();
        let mut node = command(program("node"));
        node.arg(package().join("dist/index.js"))
            .args(subject)
            .args(["--timeout", "80000"]);
        // The exit status overlooks warnings and unscored scenarios, so the verdict comes from the
        // checks.
        let finished =
            Finished::of(node.args(selection).arg("--output-dir").arg(results.path())).await;
        let scenario = |file: PathBuf| {
            let folder = file
                .parent()
                .unwrap()
                .file_name()
                .unwrap()
                .to_str()
                .unwrap();
            let name = &folder[prefix.len()..folder.len() - "-YYYY-MM-DDThh-mm-ss-mmmZ".len()];
            (
                name.to_owned(),
                serde_json::from_slice(&fs::read(&file).unwrap()).unwrap(),
            )
        };
        let files = files_under(results.path())
            .into_iter()
            .filter(|file| file.ends_with("checks.json"));
        let report = Self(files.map(scenario).collect());
        assert!(!report.0.is_empty(), "the suite ran nothing: {finished:#?}");
        report
    }

    fn faults(&self, scenario: &str) -> Vec<&Value> {
        let is_fault = |check: &&Value| match check["status"].as_str() {
            // Some checks take any text for success, even that of an error.
            Some("SUCCESS") => {
                check["details"]["result"]["isError"] == true && scenario != "tools-call-error"
            }
            Some("INFO") => false,
            Some("SKIPPED") => scenario != SKIPPED_BY_THE_SUITE,
            _ => true,
        };
        self.0[scenario].iter().filter(is_fault).collect()
    }

    /// No failure, warning or skipped check in any scenario, scored or not.
    fn assert_clean(&self) {
        let faults = self.0.keys().flat_map(|name| {
            self.faults(name)
                .into_iter()
                .map(move |check| (name, check))
        });
        let faults: Vec<_> = faults
            .map(|(name, check)| format!("{name}: {check:#}"))
            .collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    fn assert_passes<Name: AsRef<str>>(
        &self,
        count: usize,
        scenarios: impl IntoIterator<Item = Name>,
    ) {
        let has_passed = |name: &String| {
            self.0
                .get(name)
                .is_some_and(|checks| checks.iter().any(|check| check["status"] == "SUCCESS"))
                && self.faults(name).is_empty()
        };
        let names = scenarios.into_iter().map(|name| name.as_ref().to_owned());
        let (passed, others): (Vec<_>, Vec<_>) = names.partition(has_passed);
        assert_eq!(
            (passed.len(), others),
            (count, vec![]),
            "these passed: {passed:?}"
        );
    }
}

#[tokio::test]
async fn passes_all_27_scenarios_of_2025_06_18() {
    let report = Report::of(
        &warm_host().await,
        &["--suite", "all", "--spec-version", "2025-06-18"],
    )
    .await;
    report.assert_clean();
    report.assert_passes(27, report.0.keys());
}

#[tokio::test]
async fn passes_all_30_scenarios_of_2025_11_25() {
    let report = Report::of(&warm_host().await, &["--requirements", "2025-11-25"]).await;
    report.assert_clean();
    report.assert_passes(30, scored("2025-11-25"));
    report.assert_passes(2, ["json-schema-2020-12", "server-session-lifecycle"]);
}

#[tokio::test]
async fn passes_all_37_scenarios_of_2026_07_28_and_those_for_headers_schemas_and_tasks() {
    let host = warm_host().await;
    let mut report = Report::of(&host, &["--requirements", "2026-07-28"]).await;
    for _ in 0..IMPATIENT_RERUNS {
        let Some(fault) = report.faults(IMPATIENT).pop() else {
            break;
        };
        eprintln!("Running {IMPATIENT} again, after {fault:#}");
        report.0.extend(
            Report::of(
                &host,
                &["--scenario", IMPATIENT, "--spec-version", "2026-07-28"],
            )
            .await
            .0,
        );
    }
    report.assert_clean();
    report.assert_passes(37, scored("2026-07-28"));
    report.assert_passes(
        3,
        [
            "http-header-validation",
            "http-custom-header-server-validation",
            "json-schema-2020-12",
        ],
    );

    let tasks: Vec<_> = report
        .0
        .keys()
        .filter(|name| name.starts_with("tasks-"))
        .collect();
    assert_eq!(tasks.len(), 10, "{tasks:?}");
    report.assert_passes(
        9,
        tasks
            .into_iter()
            .filter(|name| *name != SKIPPED_BY_THE_SUITE),
    );
}

#[tokio::test]
async fn the_host_as_a_client_passes_the_scenarios_of_calls_questions_and_schemas() {
    const SCHEMAS: &str = "json-schema-2020-12-preservation";
    for (revision, scenario) in [
        ("2025-11-25", "initialize"),
        ("2025-11-25", "tools_call"),
        ("2025-11-25", "elicitation-sep1034-client-defaults"),
        ("2025-11-25", SCHEMAS),
        ("2026-07-28", "tools_call"),
        ("2026-07-28", "sep-2322-client-request-state"),
        ("2026-07-28", "json-schema-ref-no-deref"),
        ("2026-07-28", SCHEMAS),
    ] {
        let report = Report::of_the_host_as_client(scenario, revision).await;
        report.assert_clean();
        report.assert_passes(1, [scenario]);
    }
}
