//! Opening a file that a guest names by its whole path, for an interface that has no descriptors.

use std::{fs::File, path::Path, sync::Arc};

use cap_primitives::fs::{FollowSymlinks, Metadata};
use vivarium_policy::Access;
use wasmtime::component::Resource;
use wasmtime_wasi::{
    filesystem::{Descriptor, Dir},
    p2::bindings::filesystem::types::{DescriptorFlags, ErrorCode, OpenFlags},
};

use super::{
    LockGate, Origin,
    ledger::{OpenFile, inode},
    open::look,
};
use crate::{
    ErrorKind, Failure,
    exports::{Entered, value},
    guest::Guest,
};

/// An open file, and the path that led to it.
pub(crate) struct NamedFile {
    open: Arc<OpenFile>,
    folder: Dir,
    path: String,
    /// Only a file in the home has this.
    pub gate: Option<LockGate>,
}

impl NamedFile {
    pub fn as_file(&self) -> &File {
        &self.open.file
    }

    pub fn is_in_place(&self) -> bool {
        match (
            look(&self.folder, &self.path, FollowSymlinks::Yes),
            Metadata::from_file(self.as_file()),
        ) {
            (Ok(Some(found)), Ok(held)) => inode(&found) == inode(&held),
            _ => false,
        }
    }
}

impl Guest {
    /// Opens a file as `wasi:filesystem` would, with the same checks.
    pub(crate) async fn open_named(
        &mut self,
        whole_path: &str,
        is_for_writing: bool,
    ) -> Entered<NamedFile> {
        let (index, path) = value!(self.find_mount(whole_path));
        let (mount, folder) = self.files.mounts[index].clone();
        if is_for_writing && mount.access != Access::Write {
            let denial = self.call().permit.read_only(&mount, &path);
            return Ok(Err(self.refuse(denial)));
        }
        let mut flags = DescriptorFlags::READ;
        if is_for_writing {
            flags |= DescriptorFlags::WRITE;
        }
        let root = self.table.push(Descriptor::Dir(folder.clone()))?;
        self.files.origins.insert(
            root.rep(),
            Origin {
                mount: index,
                open: None,
            },
        );
        let borrowed = Resource::new_borrow(root.rep());
        let opened = self
            .open_path(
                borrowed,
                FollowSymlinks::Yes,
                &path,
                OpenFlags::empty(),
                flags,
            )
            .await;
        self.files.origins.remove(&root.rep());
        self.table.delete(root)?;
        let fd = match opened {
            Ok(fd) => fd,
            Err(error) => return Ok(Err(explain(whole_path, error.downcast()?))),
        };
        let open = self
            .files
            .origins
            .remove(&fd.rep())
            .and_then(|origin| origin.open);
        let home = self.files.home.as_ref().filter(|home| home.0 == index);
        let gate = home.map(|home| home.1.clone());
        Ok(match (self.table.delete(fd)?, open) {
            (Descriptor::File(_), Some(open)) => Ok(NamedFile {
                open,
                folder,
                path,
                gate,
            }),
            _ => Err(explain(whole_path, ErrorCode::IsDirectory)),
        })
    }

    /// Returns the innermost folder that holds a path, and the rest of the path.
    fn find_mount(&mut self, path: &str) -> Result<(usize, String), Failure> {
        let mounts = self.files.mounts.iter().enumerate();
        let holders = mounts.filter_map(|(index, (mount, _))| {
            Some((
                index,
                Path::new(path)
                    .strip_prefix(&mount.guest_path)
                    .ok()?
                    .to_str()?,
            ))
        });
        if let Some((index, rest)) = holders.min_by_key(|(_, rest)| rest.len()) {
            return Ok((index, if rest.is_empty() { "." } else { rest }.to_owned()));
        }
        let action = format!("use {path:.200}");
        let remedy = "--dir PATH, with a folder that holds it".to_owned();
        let denial = self.call().permit.deny(
            action,
            "It is in none of the plugin's folders",
            Some(remedy),
        );
        Err(self.refuse(denial.audited_as("use a path")))
    }
}

fn explain(path: &str, code: ErrorCode) -> Failure {
    let (kind, cause) = match code {
        ErrorCode::NoEntry | ErrorCode::NotDirectory => {
            (ErrorKind::NotFound, "there is no such file")
        }
        ErrorCode::IsDirectory => (ErrorKind::Invalid, "it is a folder"),
        ErrorCode::NotPermitted => (ErrorKind::Denied, "that is not permitted"),
        ErrorCode::Access | ErrorCode::ReadOnly => {
            (ErrorKind::Denied, "the file's permissions do not allow it")
        }
        ErrorCode::Quota => (ErrorKind::Limit, "the limit `open-files` has been reached"),
        other => (ErrorKind::Other, other.name()),
    };
    Failure::new(kind, format!("Cannot open {path:.200}: {cause}"))
}
