//! The matrix as Markdown. It depends on the catalogues alone, so every machine makes the same
//! page.

use crate::catalogue::{Catalogue, Level, Row};

const OPENING: &str = "# Conformance matrix\n\n\
    `make matrix` generates this page from `catalogue/`. `make test` fails unless every test that it names has passed.";

pub fn matrix(catalogues: &[Catalogue]) -> String {
    let mut blocks = vec![OPENING.to_owned()];
    for catalogue in catalogues {
        let header = &catalogue.header;
        blocks.extend([
            format!("## {}", header.title),
            header.about.trim().into(),
            totals(catalogue),
        ]);
        blocks.extend(["### Waivers".into(), waivers(catalogue)]);
        blocks.extend(["### Keywords and rows".into(), keywords(catalogue)]);
        let rows = catalogue.rows.iter().map(requirement);
        blocks.extend([
            "### Requirements".into(),
            table(
                ["Id", "Section", "Level", "Binds", "Requirement", "Proof"],
                rows,
            ),
        ]);
    }
    blocks.join("\n\n") + "\n"
}

fn totals(Catalogue { header, rows, .. }: &Catalogue) -> String {
    let kinds = header
        .parties
        .iter()
        .flat_map(|party| [(party, Level::Must), (party, Level::Should)]);
    let lines = kinds.map(|((party, who), level)| {
        let count = |has: fn(&Row) -> bool| {
            rows.iter()
                .filter(|row| row.party == *party && row.level == level && has(row))
                .count()
                .to_string()
        };
        let (tested, waived) = (
            count(|row| !row.tests.is_empty()),
            count(|row| row.waived.is_some()),
        );
        [
            format!("{party}: {}", plain(who)),
            level.to_string(),
            tested,
            waived,
            count(|row| row.open.is_some()),
        ]
    });
    table(["Binds", "Level", "Tested", "Waived", "Open"], lines)
}

fn waivers(Catalogue { header, rows, .. }: &Catalogue) -> String {
    let lines = header.groups.iter().map(|(group, meaning)| {
        let count = |level| {
            rows.iter()
                .filter(|row| row.group.as_ref() == Some(group) && row.level == level)
                .count()
        };
        [
            plain(group),
            count(Level::Must).to_string(),
            count(Level::Should).to_string(),
            plain(meaning),
        ]
    });
    table(["Group", "MUST", "SHOULD", "Meaning"], lines)
}

fn keywords(catalogue: &Catalogue) -> String {
    let lines = catalogue.header.sections.iter().map(|section| {
        let [must, should] = catalogue.count(section);
        let name = qualified(&section.name, section.revision.as_slice());
        let note = plain(section.note.as_deref().unwrap_or_default());
        [
            name,
            format!("{} / {must}", section.must),
            format!("{} / {should}", section.should),
            note,
        ]
    });
    table(
        [
            "Section",
            "MUST: keywords / rows",
            "SHOULD: keywords / rows",
            "Why they differ",
        ],
        lines,
    )
}

fn requirement(row: &Row) -> [String; 6] {
    let proof = match (&row.waived, &row.open) {
        (Some(why), _) => format!(
            "**Waived** ({}): {}",
            row.group.as_deref().unwrap_or_default(),
            plain(why)
        ),
        (_, Some(why)) => format!("**Open**: {}", plain(why)),
        _ => row
            .tests
            .iter()
            .map(|test| format!("`{test}`"))
            .collect::<Vec<_>>()
            .join("<br>"),
    };
    let section = qualified(&row.section, &row.revisions);
    [
        format!("`{}`", row.id),
        section,
        row.level.to_string(),
        plain(&row.party),
        plain(&row.text),
        proof,
    ]
}

fn qualified(section: &str, revisions: &[String]) -> String {
    plain(&if revisions.is_empty() {
        section.into()
    } else {
        format!("{section} ({})", revisions.join(", "))
    })
}

/// Text that stays inside its cell.
fn plain(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace('|', "\\|")
}

fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let head = [
        format!("| {} |", heads.join(" | ")),
        format!("|{}", "---|".repeat(N)),
    ];
    head.into_iter()
        .chain(rows.map(|cells| format!("| {} |", cells.join(" | "))))
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_one_line_with_its_revisions_and_its_reason() {
        let row = "id = 'x/a/b'\nsection = '1'\nlevel = 'SHOULD'\nparty = 'server'\nrevisions = ['2', '3']\ntext = \"A | b\\nc\"\nopen = 'Not yet'";
        let cells = requirement(&toml::from_str(row).unwrap()).join(" | ");
        assert_eq!(
            cells,
            "`x/a/b` | 1 (2, 3) | SHOULD | server | A \\| b c | **Open**: Not yet"
        );
    }
}
