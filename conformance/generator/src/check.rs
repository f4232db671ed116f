//! Where a catalogue disagrees with itself or with a test run.

use std::collections::HashSet;

use crate::{
    catalogue::{Catalogue, Level, Row},
    log::Log,
};

pub fn faults(catalogue: &Catalogue, log: &Log) -> Vec<String> {
    let (mut faults, mut ids) = (Vec::new(), HashSet::new());
    for row in &catalogue.rows {
        let is_repeated = !ids.insert(&row.id);
        let mistake = mistake(catalogue, row).or(is_repeated.then_some("two rows have this id"));
        faults.extend(mistake.map(|mistake| format!("{}: {mistake}", row.id)));
        let unproven = row.tests.iter().filter(|test| !log.accounts_for(test));
        faults.extend(
            unproven
                .map(|test| format!("{}: the test {test} does not exist or did not pass", row.id)),
        );
    }
    for section in catalogue
        .header
        .sections
        .iter()
        .filter(|section| is_blank(&section.note))
    {
        if catalogue.count(section) != [section.must, section.should] {
            let (name, section) = (&catalogue.name, &section.name);
            faults.push(format!(
                "{name}: the rows and keywords of section {section} differ; say why in its `note`"
            ));
        }
    }
    faults
}

fn is_blank(reason: &Option<String>) -> bool {
    reason
        .as_ref()
        .is_none_or(|reason| reason.trim().is_empty())
}

fn mistake(Catalogue { name, header, .. }: &Catalogue, row: &Row) -> Option<&'static str> {
    let parts: Vec<_> = row.id.split('/').collect();
    let verdicts = [
        !row.tests.is_empty(),
        !is_blank(&row.waived),
        !is_blank(&row.open),
    ];
    let is_grouped = row
        .group
        .as_ref()
        .is_some_and(|group| header.groups.contains_key(group));
    let mistakes = [
        (
            parts.len() != 3 || parts[0] != name || parts.contains(&""),
            "an id is CATALOGUE/AREA/REQUIREMENT",
        ),
        (
            verdicts.iter().filter(|given| **given).count() != 1,
            "give exactly one of `tests`, `waived` and `open`",
        ),
        (
            row.open.is_some() && row.level == Level::Must,
            "a MUST cannot stay open",
        ),
        (
            row.waived.is_some() != is_grouped,
            "a waiver, and only a waiver, has a `group` from catalogue.toml",
        ),
        (
            !header.parties.contains_key(&row.party),
            "its `party` is not in catalogue.toml",
        ),
        (
            !header.sections.iter().any(|section| section.holds(row)),
            "its `section` is not in catalogue.toml",
        ),
        (
            !row.revisions
                .iter()
                .all(|own| header.revisions.contains(own)),
            "a revision is not in catalogue.toml",
        ),
    ];
    mistakes
        .into_iter()
        .find(|(is_made, _)| *is_made)
        .map(|(_, mistake)| mistake)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Area;

    const HEADER: &str = r#"
        title = "X"
        about = "A protocol"
        revisions = ["1", "2"]
        parties.server = "Us"
        groups.absent = "We lack it"
        section = [{ name = "1", revision = "1", must = 1, should = 0 }, { name = "10", must = 0, should = 0 }]
    "#;
    const ROW: &str = "[[row]]\nid = 'x/a/b'\nsection = '1.2'\nlevel = 'MUST'\nparty = 'server'\ntext = 'T'\ntests = ['e2e::good']\n";

    fn faults_of(rows: &str) -> String {
        let (header, rows) = (
            toml::from_str(HEADER).unwrap(),
            toml::from_str::<Area>(rows).unwrap().row,
        );
        let log = Log::parse(
            "Running a (deps/e2e-1)\ntest good ... ok\ntest bad ... FAILED",
            false,
            Vec::new(),
        );
        faults(
            &Catalogue {
                name: "x".into(),
                header,
                rows,
            },
            &log,
        )
        .join("\n")
    }

    #[test]
    fn a_row_holds_by_a_test_that_passed_or_by_a_waiver() {
        assert_eq!(faults_of(ROW), "");
        assert_eq!(
            faults_of(&ROW.replace("tests = ['e2e::good']", "waived = 'Why'\ngroup = 'absent'")),
            ""
        );
    }

    #[test]
    fn each_kind_of_gap_is_named() {
        for (from, to, expected) in [
            (
                "'e2e::good'",
                "'e2e::good', 'e2e::bad'",
                "e2e::bad does not exist or did not pass",
            ),
            ("tests = ['e2e::good']", "", "exactly one"),
            (
                "tests = ['e2e::good']",
                "waived = ' '\ngroup = 'absent'",
                "exactly one",
            ),
            ("tests = ['e2e::good']", "waived = 'Why'", "`group`"),
            (
                "tests = ['e2e::good']",
                "open = 'Not yet'",
                "a MUST cannot stay open",
            ),
            ("x/a/b", "y/a/b", "an id is"),
            ("server", "nobody", "`party`"),
            ("1.2", "12", "`section`"),
            ("MUST", "SHOULD", "rows and keywords of section 1 differ"),
            (
                "text",
                "revisions = ['2']\ntext",
                "rows and keywords of section 1 differ",
            ),
            ("text", "revisions = ['1', '3']\ntext", "a revision"),
        ] {
            let faults = faults_of(&ROW.replace(from, to));
            assert!(faults.contains(expected), "{to}: {faults}");
        }
        assert!(faults_of(&ROW.repeat(2)).contains("two rows have this id"));
    }
}
