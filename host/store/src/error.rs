use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Running the call again may succeed.
    #[error("another call changed what this one read")]
    Conflict,
    /// The work is no longer this host's to do, so it must not run again.
    #[error("the lease, grant, job or subscription behind this work is gone")]
    Fenced,
    /// The limit's name, a colon and what it allows.
    #[error("over the limit {0}")]
    Limit(String),
    #[error("{0}")]
    Invalid(String),
    #[error(
        "{place} was written by a newer version of Vivarium (schema {found}; this one knows up to {supported}). \
         Upgrade Vivarium, or choose another place with --data or --database"
    )]
    NewerVersion {
        place: String,
        found: i64,
        supported: i64,
    },
    #[error(
        "the store's disk takes no more; free some space on it, or raise its quota or `ulimit -f`"
    )]
    Full,
    /// SQLite knows only a full disk by name. A quota or a limit on file size is a write that
    /// failed.
    #[error(
        "the database failed: {0} while writing; check the data folder's disk, its quota and `ulimit -f`"
    )]
    Unwritable(String),
    #[error("the store is busy: another host holds its lock, or too many writes are waiting")]
    Busy,
    #[error("the store is closed")]
    Closed,
    #[error("cannot use {}: {cause}", .path.display())]
    Io {
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    #[error("the database failed: {0}")]
    Database(String),
    /// The database could not be reached, and nothing was written.
    #[error("cannot reach the database {0}")]
    Unreachable(String),
    /// Doing the work again could do it twice.
    #[error("the database did not answer a commit, which may or may not have taken effect")]
    Uncertain,
    #[error("the blob store failed: {0}")]
    Blobs(String),
}

impl Error {
    /// Whether more space on the disk could let the write succeed.
    pub(crate) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Full | Self::Unwritable(_))
    }

    pub(crate) fn limit(name: &str, most: impl Display, of: &str) -> Self {
        Self::Limit(format!("{name}: at most {most} {of}"))
    }

    /// A limit that the operator sets.
    pub(crate) fn quota(name: &str, most: u64, of: &str) -> Self {
        Self::limit(
            name,
            most,
            &format!("{of}. To raise it: --limit {name}=VALUE"),
        )
    }

    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::StorageFull
            | io::ErrorKind::QuotaExceeded
            | io::ErrorKind::FileTooLarge => Self::Full,
            _ => Self::Io {
                path: path.to_owned(),
                cause: Arc::new(cause),
            },
        }
    }
}

/// Refuses a name or label longer than `most` bytes.
pub(crate) fn check_length(what: &str, text: &str, most: usize) -> Result<()> {
    if text.len() > most {
        return Err(Error::Invalid(format!(
            "{what} may have at most {most} bytes, not {}",
            text.len()
        )));
    }
    Ok(())
}
