use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, Read as _},
    path::Path,
    time::{Duration, Instant},
};

use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::{Regex, RegexBuilder};
use vivarium_sdk::{Error, Result, tool};

use crate::{
    INLINE_BYTES, ROOT,
    place::{Place, one_line},
    walk,
};

/// Under the host's default limit on CPU time, so that a long search returns what it has found.
const TIME: Duration = Duration::from_secs(5);
/// A longer line is searched in pieces of this size.
const LINE_BYTES: u64 = 1 << 20;
/// How much of a matching line is shown.
const EXCERPT_BYTES: usize = 240;

/// Find files by name, by content, or both. With `pattern` alone the result is one path to a line; with `query`
/// it is "path:line: text". Skips .git, node_modules, whatever .gitignore names, and the content of binary files.
#[tool(title = "Search files", class = "files", read_only, open_world = false)]
fn search_files(
    /// A glob such as "*.rs" or "src/**/*.{js,ts}", or plain text that the name contains.
    /// With a "/" it is matched against the path below `path`; otherwise against the name.
    pattern: Option<String>,
    /// Text to find in the files, within one line.
    query: Option<String>,
    /// Where to search, relative to the folder.
    #[default(".")]
    path: String,
    /// Whether `query` is a regular expression.
    #[default(false)]
    regex: bool,
    /// Whether letter case counts.
    #[default(false)]
    case_sensitive: bool,
    /// Whether to search ignored files too.
    #[default(false)]
    include_ignored: bool,
    /// The most matches to show.
    #[default(100)]
    #[schemars(range(min = 1, max = 2000))]
    limit: usize,
) -> Result<String> {
    let search = Search::new(pattern.as_deref(), query.as_deref(), regex, case_sensitive)?;
    search.run(
        &Place::new(ROOT, &path)?,
        include_ignored,
        Matches::new(limit, TIME),
    )
}

struct Search {
    names: Option<GlobMatcher>,
    content: Option<Regex>,
}

impl Search {
    fn new(
        pattern: Option<&str>,
        query: Option<&str>,
        regex: bool,
        case_sensitive: bool,
    ) -> Result<Self> {
        let (pattern, query) = (
            pattern.filter(|text| !text.is_empty()),
            query.filter(|text| !text.is_empty()),
        );
        if pattern.is_none() && query.is_none() {
            return Err(Error::invalid(
                "give `pattern` to find files by name, `query` to find text in them, or both",
            ));
        }
        let names = pattern.map(|pattern| {
            let glob = match (
                pattern.contains(['*', '?', '[', '{']),
                pattern.contains('/'),
            ) {
                (true, true) => pattern
                    .trim_start_matches("./")
                    .trim_start_matches('/')
                    .to_owned(),
                (true, false) => format!("**/{pattern}"),
                (false, _) => format!("**/*{}*", globset::escape(pattern.trim_start_matches("./"))),
            };
            let glob = GlobBuilder::new(&glob)
                .literal_separator(true)
                .case_insensitive(!case_sensitive)
                .build();
            glob.map_err(|error| {
                Error::invalid(format!("`pattern` is not a valid glob: {}", error.kind()))
            })
        });
        let content = query.map(|query| {
            let expression = if regex {
                query.to_owned()
            } else {
                regex::escape(query)
            };
            let expression = RegexBuilder::new(&expression)
                .case_insensitive(!case_sensitive)
                .build();
            expression.map_err(|error| {
                Error::invalid(format!(
                    "`query` is not a valid regular expression: {error}"
                ))
            })
        });
        Ok(Self {
            names: names.transpose()?.map(|glob| glob.compile_matcher()),
            content: content.transpose()?,
        })
    }

    fn run(&self, place: &Place, include_ignored: bool, mut matches: Matches) -> Result<String> {
        let base = if place.metadata()?.is_dir() {
            &place.full
        } else {
            place.full.parent().unwrap_or(&place.root)
        };
        for entry in walk::walk(&place.full, include_ignored) {
            if matches.is_over() {
                break;
            }
            let Ok(entry) = entry else {
                matches.unreadable += 1;
                continue;
            };
            let is_start = entry.depth() == 0 && entry.path().is_dir();
            if is_start
                || self
                    .names
                    .as_ref()
                    .is_some_and(|names| !names.is_match(walk::relative(&entry, base)))
            {
                continue;
            }
            let path = walk::relative(&entry, &place.root);
            let path = one_line(&path);
            match &self.content {
                None => matches.add(format!(
                    "{path}{}",
                    if walk::is_folder(&entry) { "/" } else { "" }
                )),
                Some(content) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                    let failed = search_file(entry.path(), &path, content, &mut matches).is_err();
                    matches.unreadable += usize::from(failed);
                }
                Some(_) => {}
            }
        }
        Ok(matches.report())
    }
}

fn search_file(file: &Path, shown: &str, content: &Regex, matches: &mut Matches) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(64 << 10, File::open(file)?);
    let head = reader.fill_buf()?;
    if head.contains(&0) {
        return Ok(());
    }
    if head.starts_with("\u{feff}".as_bytes()) {
        reader.consume("\u{feff}".len());
    }
    let (mut piece, mut number, mut last_matched) = (Vec::new(), 1u64, 0);
    // Reading the clock is a call to the host, so it is done once for each buffer.
    let mut unclocked = 0;
    while matches.cut.is_none()
        && reader
            .by_ref()
            .take(LINE_BYTES)
            .read_until(b'\n', &mut piece)?
            > 0
    {
        let line = piece
            .strip_suffix(b"\n")
            .map_or(&piece[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
        if let Some(found) = content.find(line).filter(|_| last_matched != number) {
            matches.add(format!(
                "{shown}:{number}: {}",
                excerpt(line, found.start())
            ));
            last_matched = number;
        }
        number += u64::from(piece.ends_with(b"\n"));
        unclocked += piece.len();
        if unclocked > reader.capacity() {
            unclocked = 0;
            matches.is_over();
        }
        piece.clear();
    }
    Ok(())
}

/// The part of a line around the match at `position`.
fn excerpt(line: &[u8], position: usize) -> String {
    let start = position
        .saturating_sub(EXCERPT_BYTES / 4)
        .min(line.len().saturating_sub(EXCERPT_BYTES));
    let end = line.len().min(start + EXCERPT_BYTES);
    let text = String::from_utf8_lossy(&line[start..end]).replace(char::is_control, " ");
    let mark = |cut| if cut { "…" } else { "" };
    format!(
        "{}{}{}",
        mark(start > 0),
        text.trim_matches([' ', char::REPLACEMENT_CHARACTER]),
        mark(end < line.len())
    )
}

/// What has been found, within the search's bounds.
struct Matches {
    lines: Vec<String>,
    bytes: usize,
    limit: usize,
    deadline: Instant,
    /// Why the search ended early.
    cut: Option<&'static str>,
    unreadable: usize,
}

impl Matches {
    fn new(limit: usize, time: Duration) -> Self {
        Self {
            lines: Vec::new(),
            bytes: 0,
            limit,
            deadline: Instant::now() + time,
            cut: None,
            unreadable: 0,
        }
    }

    fn add(&mut self, line: String) {
        self.bytes += line.len() + 1;
        if self.lines.len() == self.limit {
            self.cut = Some("there are more matches. Narrow the search, or raise `limit`");
        } else if self.bytes > INLINE_BYTES {
            self.cut = Some("there are more matches than fit in a result. Narrow the search");
        } else {
            self.lines.push(line);
        }
    }

    fn is_over(&mut self) -> bool {
        if self.cut.is_none() && Instant::now() >= self.deadline {
            self.cut = Some("the search ran out of time. Narrow it with `path` or `pattern`");
        }
        self.cut.is_some()
    }

    fn report(mut self) -> String {
        match self.cut {
            Some(why) => self.lines.push(format!("[Cut: {why}.]")),
            None if self.lines.is_empty() => self.lines.push("[No matches.]".into()),
            None => {}
        }
        if self.unreadable > 0 {
            self.lines.push(format!(
                "[Could not read {} of the files and folders.]",
                self.unreadable
            ));
        }
        self.lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    fn project() -> Tree {
        Tree::with(&[
            (".gitignore", "/target\r\n*.log\r\n"),
            (".git/config", "needle"),
            ("binary", "needle\0"),
            ("node_modules/x.js", "needle"),
            (
                "src/deep/Main.rs",
                "\u{feff}Needle\r\nhay\r\na needle (b)\r\n",
            ),
            ("src/lib.rs", "hay"),
            ("src/run.log", "needle"),
            ("target/out.rs", "needle"),
        ])
    }

    fn find(path: &str, pattern: &str, query: &str, limit: usize) -> String {
        let search = Search::new(Some(pattern), Some(query), false, false).unwrap();
        search
            .run(
                &project().place(path),
                false,
                Matches::new(limit, Duration::from_secs(3600)),
            )
            .unwrap()
    }

    #[test]
    fn names_match_by_glob_or_by_plain_text() {
        assert_eq!(find(".", "*.rs", "", 9), "src/deep/Main.rs\nsrc/lib.rs");
        assert_eq!(find(".", "src/*.rs", "", 9), "src/lib.rs");
        assert_eq!(find(".", "main", "", 9), "src/deep/Main.rs");
        assert_eq!(find("src", "deep", "", 9), "src/deep/");
    }

    #[test]
    fn content_search_skips_ignored_and_binary_files() {
        let both = "src/deep/Main.rs:1: Needle\nsrc/deep/Main.rs:3: a needle (b)";
        assert_eq!(find(".", "", "needle", 9), both);
        assert_eq!(find("src", "", "needle", 9), both);
        assert_eq!(find(".", "lib", "needle", 9), "[No matches.]");
        assert_eq!(
            find("src/deep/Main.rs", "*.rs", "(b", 9),
            "src/deep/Main.rs:3: a needle (b)"
        );
    }

    #[test]
    fn an_ignored_folder_is_searched_when_it_is_named() {
        assert_eq!(find("target", "", "needle", 9), "target/out.rs:1: needle");
    }

    #[test]
    fn anchors_hold_despite_a_bom_and_crlf() {
        let search = Search::new(None, Some("^Needle$"), true, true).unwrap();
        let found = search.run(
            &project().place("."),
            true,
            Matches::new(9, Duration::from_secs(3600)),
        );
        assert_eq!(found.unwrap(), "src/deep/Main.rs:1: Needle");
    }

    #[test]
    fn a_search_says_when_it_was_cut_and_only_then() {
        assert!(find(".", "", "needle", 1).contains("[Cut: there are more matches"));
        assert!(!find(".", "", "needle", 2).contains("[Cut"));
        let search = Search::new(Some("*"), None, false, false).unwrap();
        assert!(
            search
                .run(
                    &project().place("."),
                    false,
                    Matches::new(9, Duration::ZERO)
                )
                .unwrap()
                .contains("time")
        );
    }

    #[test]
    fn a_long_line_is_shown_around_its_match() {
        let line = format!("{0}needle{0}", "é".repeat(1000));
        let shown = excerpt(line.as_bytes(), 2001);
        assert!(
            shown.starts_with("…é") && shown.contains("needle") && shown.ends_with("é…"),
            "{shown}"
        );
    }
}
