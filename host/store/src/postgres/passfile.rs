//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::settings::read_if_present;
use crate::Result;

/// The password on the first line that fits a host, port, database and user.
pub(super) fn password(file: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    if fs::metadata(file).is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        tracing::warn!(
            "{} is not used, since others can open it: run chmod 600 on it",
            file.display()
        );
        return Ok(None);
    }
    let fits = |fields: &Vec<String>| {
        fields.len() > wanted.len()
            && wanted
                .iter()
                .zip(fields)
                .all(|(wanted, field)| field == "*" || field == wanted)
    };
    let text = read_if_present(file)?;
    let line = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(fields)
        .find(fits);
    Ok(line.and_then(|fields| fields.into_iter().nth(wanted.len())))
}

/// Splits a line at each colon that no backslash escapes.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
