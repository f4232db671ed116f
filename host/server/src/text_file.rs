//! Reading a file that the operator has saved.

use std::{fs, io, path::Path};

use vivarium_protocol::text;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    Ok(text::decode(&fs::read(path)?)?.into_owned())
}
