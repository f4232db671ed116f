use vivarium_policy::{Limit, Limits};

use crate::harness::checkout;

#[test]
fn manual_lists_every_limit_with_its_default() {
    let page = std::fs::read_to_string(checkout().join("docs/using/limits.md")).unwrap();
    let listed: Vec<_> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .collect();
    let row = |limit: &Limit| {
        format!(
            "| `{}` | {} | {} |",
            limit.name(),
            Limits::default().show(*limit),
            limit.meaning()
        )
    };
    assert_eq!(listed, Limit::ALL.iter().map(row).collect::<Vec<_>>());
}
