//! What the cache remembers of a large plugin file, so that a host can start without reading it.
//!
//! Reading and hashing a wrapped server takes several times as long as all the rest of a start. As
//! in git's index, a file counts as unchanged while its inode, size and times are.

use std::{
    fs::{self, Metadata},
    io::{self, Write as _},
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use tempfile::NamedTempFile;
use vivarium_protocol::Digest;

/// A smaller file is read sooner than it is worth remembering.
const FEWEST_BYTES: u64 = 4 << 20;
/// A file that changed more recently could change again and keep its times, which some file systems
/// round to two seconds.
const SETTLED_SECONDS: i64 = 3;

pub(crate) struct Outline {
    pub digest: Digest,
    pub code_digest: Digest,
    pub attachment_size: usize,
    /// The file without its code and its data.
    pub component: Vec<u8>,
}

/// The place in the cache for the outline of one file as it is now.
pub(crate) struct Slot {
    record: PathBuf,
    stamp: String,
    pub size: usize,
}

fn stamp(file: &Metadata) -> String {
    let times = [
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    format!("{:?}", (file.dev(), file.ino(), file.len(), times))
}

impl Slot {
    /// Gives None for a file that is small, or that has only just changed.
    pub fn of(path: &Path, cache: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        if file.len() < FEWEST_BYTES || file.ctime() + SETTLED_SECONDS > now.as_secs().cast_signed()
        {
            return None;
        }
        let name = Digest::of(path.canonicalize().ok()?.as_os_str().as_encoded_bytes());
        Some(Self {
            record: cache.join("outlines").join(name.to_hex()),
            stamp: stamp(&file),
            size: file.len().try_into().ok()?,
        })
    }

    /// A record starts with this, which fits neither a damaged record nor another file's.
    fn seal(&self, body: &[u8]) -> Digest {
        let version = env!("CARGO_PKG_VERSION").as_bytes();
        Digest::of(&[version, self.stamp.as_bytes(), body].concat())
    }

    pub fn read(&self) -> Option<Outline> {
        let record = fs::read(&self.record).ok()?;
        let (seal, body) = record.split_first_chunk::<32>()?;
        if seal != self.seal(body).as_bytes() {
            return None;
        }
        let (digest, rest) = body.split_first_chunk::<32>()?;
        let (code_digest, rest) = rest.split_first_chunk::<32>()?;
        let (attachment_size, component) = rest.split_first_chunk()?;
        Some(Outline {
            digest: (*digest).into(),
            code_digest: (*code_digest).into(),
            attachment_size: usize::from_le_bytes(*attachment_size),
            component: component.into(),
        })
    }

    /// Writes nothing if the file has changed since the slot was found.
    pub fn write(&self, path: &Path, outline: &Outline) -> io::Result<()> {
        if stamp(&fs::metadata(path)?) != self.stamp {
            return Ok(());
        }
        let body = [
            &outline.digest.as_bytes()[..],
            outline.code_digest.as_bytes(),
            &outline.attachment_size.to_le_bytes(),
            &outline.component,
        ]
        .concat();
        let dir = self.record.with_file_name("");
        // The host trusts the compiled code that lies beside this.
        let mut folders = fs::DirBuilder::new();
        folders.recursive(true).mode(0o700).create(&dir)?;
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(&[self.seal(&body).as_bytes(), &body[..]].concat())?;
        file.persist(&self.record)?;
        Ok(())
    }
}
