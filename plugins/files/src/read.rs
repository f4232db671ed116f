use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, Read, Seek as _, SeekFrom, Write as _},
    num::NonZeroU64,
    ops::Range,
};

use vivarium_sdk::{Content, Error, Result, blobs, call, tool};

use crate::{INLINE_BYTES, ROOT, place::Place};

const CHUNK: usize = 1 << 20;

/// Read a file, or a range of its lines. UTF-8 text of up to 64 KiB comes back inline. Anything larger, or
/// binary, comes back as a reference; to see a large text file inline, ask for a range of lines.
#[tool(title = "Read a file", class = "files", read_only, open_world = false)]
fn read_file(
    /// Relative to the folder, such as "docs/notes.md".
    path: String,
    /// The first line to read, counting from 1.
    start_line: Option<NonZeroU64>,
    /// The last line to read. By default, the end of the file.
    end_line: Option<NonZeroU64>,
) -> Result<Content> {
    let place = Place::new(ROOT, &path)?;
    let (head, mut rest, size) =
        match read(&place, start_line.map(u64::from), end_line.map(u64::from))? {
            Body::Text(text) => return Ok(text.into()),
            Body::Stream { head, rest, size } => (head, rest, size),
        };
    let mut blob = blobs::create(place.name(), mime_type(place.name(), &head))?;
    blob.write_all(&head)?;
    let (mut chunk, mut done) = (vec![0; CHUNK], head.len() as u64);
    loop {
        let length = rest
            .read(&mut chunk)
            .map_err(|error| place.explain(error))?;
        if length == 0 {
            return Ok(blob.finish()?.into());
        }
        blob.write_all(&chunk[..length])?;
        done += length as u64;
        call::progress(done as f64, Some(size as f64), None);
    }
}

#[derive(Debug)]
enum Body {
    Text(String),
    Stream {
        head: Vec<u8>,
        rest: io::Take<File>,
        size: u64,
    },
}

fn read(place: &Place, first: Option<u64>, last: Option<u64>) -> Result<Body> {
    let metadata = place.metadata()?;
    if metadata.is_dir() {
        return Err(Error::invalid(format!(
            "{place} is a folder; use list_directory"
        )));
    }
    if !metadata.is_file() {
        return Err(Error::invalid(format!("{place} is not a regular file")));
    }
    let mut file = File::open(&place.full).map_err(|error| place.explain(error))?;
    // A file that grows meanwhile is read only to its present size.
    let mut span = 0..metadata.len();
    if first.is_some() || last.is_some() {
        span = find_lines(place, &file, span.end, first.unwrap_or(1), last)?;
        file.seek(SeekFrom::Start(span.start))?;
    }
    let size = span.end - span.start;
    let mut rest = file.take(size);
    let mut head = Vec::with_capacity(size.min(INLINE_BYTES as u64) as usize);
    rest.by_ref()
        .take(INLINE_BYTES as u64)
        .read_to_end(&mut head)
        .map_err(|error| place.explain(error))?;
    match str::from_utf8(&head) {
        Ok(text) if rest.limit() == 0 && !text.contains('\0') => Ok(Body::Text(text.into())),
        _ => Ok(Body::Stream { head, rest, size }),
    }
}

/// The bytes of lines `first` to `last`, with their line endings.
fn find_lines(
    place: &Place,
    file: &File,
    size: u64,
    first: u64,
    last: Option<u64>,
) -> Result<Range<u64>> {
    if let Some(last) = last.filter(|last| *last < first) {
        return Err(Error::invalid(format!(
            "end_line ({last}) is before start_line ({first})"
        )));
    }
    let mut reader = BufReader::with_capacity(INLINE_BYTES, file.take(size));
    let (mut lines, mut offset) = (0, 0);
    let mut skip_through = |line| -> Result<(u64, u64)> {
        while lines < line {
            match reader
                .skip_until(b'\n')
                .map_err(|error| place.explain(error))?
            {
                0 => break,
                length => (lines, offset) = (lines + 1, offset + length as u64),
            }
        }
        Ok((lines, offset))
    };
    let (skipped, start) = skip_through(first - 1)?;
    if first > 1 && (start == size || skipped < first - 1) {
        return Err(Error::invalid(format!(
            "{place} ends at line {skipped}, before start_line ({first})"
        )));
    }
    Ok(start
        ..last
            .map(skip_through)
            .transpose()?
            .map_or(size, |(_, end)| end))
}

fn mime_type(name: &str, head: &[u8]) -> &'static str {
    // The head may end in the middle of a character.
    let is_text = !head.contains(&0)
        && str::from_utf8(head)
            .err()
            .is_none_or(|error| error.error_len().is_none());
    match mime_guess::from_path(name).first_raw() {
        // `.ts` is TypeScript more often than it is video.
        Some(guess) if !(is_text && guess.starts_with("video/")) => guess,
        _ if is_text => "text/plain",
        _ => "application/octet-stream",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    fn text(content: &[u8], first: Option<u64>, last: Option<u64>) -> Result<Option<String>> {
        let tree = Tree::with(&[]);
        tree.put("a", content);
        Ok(match read(&tree.place("a"), first, last)? {
            Body::Text(text) => Some(text),
            Body::Stream { .. } => None,
        })
    }

    #[test]
    fn only_small_text_is_inline() {
        assert!(text(&[b'a'; INLINE_BYTES], None, None).unwrap().is_some());
        assert_eq!(text(b"", None, None).unwrap().unwrap(), "");
        for content in [&[b'a'; INLINE_BYTES + 1][..], b"a\0b", b"\xff"] {
            assert_eq!(text(content, None, None).unwrap(), None);
        }
    }

    #[test]
    fn a_range_of_lines_keeps_its_endings() {
        let lines = |first, last| text(b"one\r\ntwo\nthree", first, last).map(Option::unwrap);
        assert_eq!(lines(None, Some(1)).unwrap(), "one\r\n");
        assert_eq!(lines(Some(2), Some(2)).unwrap(), "two\n");
        assert_eq!(lines(Some(2), Some(99)).unwrap(), "two\nthree");
        assert_eq!(lines(Some(3), None).unwrap(), "three");
        assert!(
            lines(Some(4), None)
                .unwrap_err()
                .to_string()
                .contains("ends at line 3")
        );
        assert!(
            lines(Some(3), Some(2))
                .unwrap_err()
                .to_string()
                .contains("before start_line")
        );
    }

    #[test]
    fn the_type_comes_from_the_name_or_else_the_content() {
        assert_eq!(mime_type("a.PNG", b"\x89PNG\0"), "image/png");
        assert_eq!(mime_type("a.ts", b"let a"), "text/plain");
        assert_eq!(mime_type("LICENSE", &"é".as_bytes()[..1]), "text/plain");
        assert_eq!(mime_type("core", b"\0"), "application/octet-stream");
    }
}
