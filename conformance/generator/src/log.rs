//! Which tests passed, from what `cargo test` printed.

use std::collections::HashSet;

pub struct Log {
    /// Each as `TARGET::PATH`.
    proven: HashSet<String>,
    skipped: Vec<String>,
}

impl Log {
    /// With `trusts_list`, a test that `--list` names counts as one that passed.
    pub fn parse(text: &str, trusts_list: bool, skipped: Vec<String>) -> Self {
        let (mut target, mut proven) = ("", HashSet::new());
        for line in text.lines() {
            target = target_of(line).unwrap_or(target);
            let passed = line
                .strip_prefix("test ")
                .and_then(|rest| rest.strip_suffix(" ... ok"));
            let listed = line.strip_suffix(": test").filter(|_| trusts_list);
            proven.extend(passed.or(listed).map(|path| format!("{target}::{path}")));
        }
        Self { proven, skipped }
    }

    pub fn accounts_for(&self, test: &str) -> bool {
        let path = test.split_once("::").map_or(test, |(_, path)| path);
        self.proven.contains(test) || self.skipped.iter().any(|filter| path.contains(filter))
    }
}

/// From `Running tests/agent/main.rs (target/debug/deps/agent-1f2e)`.
fn target_of(line: &str) -> Option<&str> {
    let binary = line
        .trim_start()
        .strip_prefix("Running ")?
        .strip_suffix(')')?
        .rsplit('/')
        .next()?;
    Some(binary.rsplit_once('-')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "     Running e2e/main.rs (target/debug/deps/e2e-1f2e)\n\
        test a::good ... ok\ntest a::bad ... FAILED\ntest a::idle ... ignored\na::listed: test\n\
        Running unittests src/lib.rs (/far-away/deps/some_lib-99)\r\ntest b::good ... ok\r\n";

    #[test]
    fn only_a_test_that_passed_in_its_own_target_counts() {
        let log = Log::parse(TEXT, false, Vec::new());
        assert!(log.accounts_for("e2e::a::good") && log.accounts_for("some_lib::b::good"));
        for test in [
            "e2e::a::bad",
            "e2e::a::idle",
            "e2e::a::listed",
            "e2e::b::good",
            "a::good",
        ] {
            assert!(!log.accounts_for(test), "{test}");
        }
    }

    #[test]
    fn a_listed_or_skipped_test_counts_when_asked() {
        let log = Log::parse(TEXT, true, vec!["browser::".into()]);
        assert!(log.accounts_for("e2e::a::listed") && log.accounts_for("e2e::browser::opens"));
        assert!(!log.accounts_for("e2e::a::bad"));
    }
}
