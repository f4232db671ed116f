use std::fs::{self, DirEntry};

use vivarium_sdk::{Error, Result, tool};

use crate::{
    INLINE_BYTES, ROOT,
    place::{Place, one_line},
};

/// List a folder in name order, one entry to a line. Folders end in "/", and files show their size.
#[tool(
    title = "List a folder",
    class = "files",
    read_only,
    open_world = false
)]
fn list_directory(
    /// Relative to the folder; "." is the folder itself.
    #[default(".")]
    path: String,
    /// How many entries to skip, to go on from a listing that was cut.
    #[default(0)]
    offset: usize,
    /// The most entries to show.
    #[default(500)]
    #[schemars(range(min = 1, max = 5000))]
    limit: usize,
) -> Result<String> {
    list(&Place::new(ROOT, &path)?, offset, limit)
}

fn list(place: &Place, offset: usize, limit: usize) -> Result<String> {
    if !place.metadata()?.is_dir() {
        return Err(Error::invalid(format!(
            "{place} is not a folder; use read_file"
        )));
    }
    let (mut entries, mut unreadable) = (Vec::new(), 0);
    for entry in fs::read_dir(&place.full).map_err(|error| place.explain(error))? {
        match entry {
            Ok(entry) => entries.push(entry),
            Err(_) => unreadable += 1,
        }
    }
    entries.sort_by_cached_key(DirEntry::file_name);

    let (mut lines, mut bytes) = (Vec::new(), 0);
    for line in entries.iter().skip(offset).take(limit).map(describe) {
        bytes += line.len() + 1;
        if bytes > INLINE_BYTES {
            break;
        }
        lines.push(line);
    }
    let (next, total) = (offset + lines.len(), entries.len());
    if next < total {
        lines.push(format!(
            "[Cut after entry {next} of {total}. For more, pass offset={next}.]"
        ));
    }
    if unreadable > 0 {
        lines.push("[Some entries could not be read, and are left out.]".into());
    }
    Ok(match total {
        _ if !lines.is_empty() => lines.join("\n"),
        0 => "[The folder is empty.]".into(),
        _ => format!("[The folder ends at entry {total}.]"),
    })
}

fn describe(entry: &DirEntry) -> String {
    let name = entry.file_name();
    let name = name.to_string_lossy();
    let name = one_line(&name);
    match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => format!("{name}/"),
        Ok(metadata) if metadata.is_file() => format!("{name}\t{} bytes", metadata.len()),
        Ok(metadata) if metadata.is_symlink() => format!("{name}\tsymbolic link"),
        Ok(_) => format!("{name}\tspecial file"),
        Err(_) => format!("{name}\tunreadable"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    #[test]
    fn a_cut_listing_says_how_to_go_on() {
        let tree = Tree::with(&[("c\nd", ""), ("b/x", ""), ("a", "12")]);
        let page = |offset| list(&tree.place("."), offset, 2).unwrap();
        assert_eq!(
            page(0),
            "a\t2 bytes\nb/\n[Cut after entry 2 of 3. For more, pass offset=2.]"
        );
        assert_eq!(page(2), "\"c\\nd\"\t0 bytes");
        assert_eq!(page(usize::MAX), "[The folder ends at entry 3.]");
    }
}
