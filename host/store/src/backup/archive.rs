//! A backup's file: a tar of a data folder, between a label and a list of checksums that
//! `sha256sum` can read.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use tar::{Archive, Builder, EntryType, Header};

use crate::sqlite::FILE;
use crate::store::{BLOBS, create_private_dir};
use crate::{Error, Result, blobs};

/// The name of an archive's first entry, whose content names the format.
const LABEL: &str = "VIVARIUM-BACKUP";
const FORMAT: &[u8] = b"1\n";
/// The last entry, so that an archive which has it is whole.
const SUMS: &str = "SHA256SUMS";

struct Hashing<R>(R, Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|count| self.1.update(&buffer[..*count]))
    }
}

impl<R> Hashing<R> {
    fn line(self, name: &str) -> String {
        format!("{}  {name}\n", hex::encode(self.1.finalize()))
    }
}

/// Moves the files of a closed store into the archive one by one, so that the disk holds few of
/// them twice.
pub(super) fn pack(dir: &Path, archive: &File, seconds: u64) -> io::Result<()> {
    let mut builder = Builder::new(BufWriter::new(archive));
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(seconds);
        builder.append_data(&mut header, name, content)
    };
    append(LABEL, FORMAT.len() as u64, &mut &*FORMAT)?;
    let mut names = vec![FILE.to_owned()];
    for file in fs::read_dir(dir.join(BLOBS))? {
        names.push(format!("{BLOBS}/{}", file?.file_name().display()));
    }
    let mut sums = String::new();
    for name in names {
        let mut content = Hashing(File::open(dir.join(&name))?, Sha256::new());
        append(&name, content.0.metadata()?.len(), &mut content)?;
        sums += &content.line(&name);
        fs::remove_file(dir.join(name))?;
    }
    append(SUMS, sums.len() as u64, &mut sums.as_bytes())?;
    builder.into_inner()?.into_inner()?.sync_all()
}

/// Fills an empty folder, and fails unless every byte is as it was packed.
pub(super) fn unpack(path: &Path, dir: &Path) -> Result<()> {
    let refused = |what: &str| Error::Invalid(format!("{} {what}", path.display()));
    let foreign = || {
        refused(
            "is not a backup that `vivarium backup` made. If it was compressed, expand it first",
        )
    };
    let damaged = |how: &str| {
        refused(&format!(
            "is damaged: {how}. Nothing was restored; use another copy"
        ))
    };
    let cut = || damaged("it ends too soon");
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    let mut archive = Archive::new(BufReader::new(file));
    let mut entries = archive.entries().map_err(|_| foreign())?.raw(true);

    let label = entries
        .next()
        .and_then(Result::ok)
        .filter(|entry| *entry.path_bytes() == *LABEL.as_bytes());
    let mut format = Vec::new();
    label
        .ok_or_else(foreign)?
        .take(16)
        .read_to_end(&mut format)
        .map_err(|cause| Error::io(path, cause))?;
    if format != FORMAT {
        return Err(if format.len() < FORMAT.len() {
            cut()
        } else {
            refused("needs a newer version of Vivarium")
        });
    }

    create_private_dir(&dir.join(BLOBS))?;
    let mut sums = String::new();
    for entry in entries {
        let mut entry = entry.map_err(|_| damaged("it ends too soon, or a header is garbled"))?;
        let (name, size) = (
            String::from_utf8_lossy(&entry.path_bytes()).into_owned(),
            entry.size(),
        );
        if name == SUMS && !sums.is_empty() {
            let mut listed = Vec::new();
            (&mut entry)
                .take(sums.len() as u64 + 1)
                .read_to_end(&mut listed)
                .map_err(|_| cut())?;
            if listed == sums.as_bytes() {
                return Ok(());
            }
            if sums.as_bytes().starts_with(&listed) {
                return Err(cut());
            }
            return Err(damaged("its content does not match its checksums"));
        }
        let is_blob = name
            .split_once('/')
            .is_some_and(|(folder, id)| folder == BLOBS && blobs::is_id(id));
        let is_expected = if sums.is_empty() {
            name == FILE
        } else {
            is_blob
        };
        if !is_expected || entry.header().entry_type() != EntryType::Regular {
            return Err(damaged("it holds a file that no backup has"));
        }
        let (to, mut content) = (dir.join(&name), Hashing(entry, Sha256::new()));
        let written = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&to)
            .and_then(|mut file| {
                let written = io::copy(&mut content, &mut file)?;
                file.sync_all().map(|()| written)
            });
        if written.map_err(|cause| Error::io(&to, cause))? < size {
            return Err(cut());
        }
        sums += &content.line(&name);
    }
    Err(cut())
}
