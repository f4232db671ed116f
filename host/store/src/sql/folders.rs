//! The counts of what plugins have added to folders.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::{Path, PathBuf};

use crate::database::{Batch, Db};
use crate::{FileId, FolderCount, FolderOwner, FolderReport, Result};

impl Db {
    /// Each of an owner's folders, with the id of its count.
    fn folder_paths(&self, owner: &FolderOwner) -> Result<Vec<(i64, PathBuf)>> {
        let sql = "SELECT id, path FROM folder_counts JOIN folder_paths ON count_id = id
                   WHERE tenant = ? AND plugin = ?";
        self.all(sql, (&owner.tenant, &owner.plugin), |row| {
            Ok((row.get(0)?, OsString::from_vec(row.get(1)?).into()))
        })
    }

    pub fn folder_count(&self, owner: &FolderOwner, folder: &Path) -> Result<Option<FolderCount>> {
        let known = self.folder_paths(owner)?;
        let Some(&(id, _)) = known.iter().find(|(_, path)| path == folder) else {
            return Ok(None);
        };
        let folders = known
            .into_iter()
            .filter(|(other, _)| *other == id)
            .map(|(_, path)| path)
            .collect();
        let (bytes, version): (i64, i64) = self.row(
            "SELECT bytes, version FROM folder_counts WHERE id = ?",
            [id],
        )?;
        let files: Vec<(FileId, i64)> = self.all(
            "SELECT file, bytes FROM folder_files WHERE count_id = ?",
            [id],
            |row| row.try_into(),
        )?;
        Ok(Some(FolderCount {
            id,
            version,
            bytes,
            folders,
            files: files.into_iter().collect(),
        }))
    }
}

impl Batch {
    pub fn report_folders(&self, report: &FolderReport) -> Result<i64> {
        let id = self.count_for(&report.owner, &report.folders)?;
        let (mut bytes,): (i64,) =
            self.row("SELECT bytes FROM folder_counts WHERE id = ?", [id])?;
        if let Some(changes) = &report.changes {
            bytes = bytes.saturating_sub(changes.returned);
            for (file, growth) in &changes.files {
                self.grow_folder_file(id, *file, *growth)?;
            }
        }
        let mut reserved = 0;
        if let Some(wanted) = report
            .wanted
            .filter(|wanted| wanted.least <= wanted.limit.saturating_sub(bytes))
        {
            reserved = wanted.most.min(wanted.limit.saturating_sub(bytes));
            if let Some(file) = wanted.file {
                self.grow_folder_file(id, file, reserved)?;
            }
        }
        if report.changes.is_some() || reserved > 0 {
            let sql = "UPDATE folder_counts SET bytes = ?, version = version + 1 WHERE id = ?";
            self.send(sql, (bytes + reserved, id))?;
        }
        Ok(reserved)
    }

    /// The one count that covers these folders. It takes in every other that covers a part of them.
    fn count_for(&self, owner: &FolderOwner, folders: &[PathBuf]) -> Result<i64> {
        let known = self.folder_paths(owner)?;
        let overlaps = |path: &Path| {
            folders
                .iter()
                .any(|folder| folder.starts_with(path) || path.starts_with(folder))
        };
        let mut ids: Vec<i64> = known
            .iter()
            .filter(|(_, path)| overlaps(path))
            .map(|(id, _)| *id)
            .collect();
        ids.sort_unstable();
        ids.dedup();
        let id = match ids.first() {
            Some(id) => *id,
            None => {
                let sql = "INSERT INTO folder_counts (tenant, plugin) VALUES (?, ?) RETURNING id";
                self.row::<(i64,)>(sql, (&owner.tenant, &owner.plugin))?.0
            }
        };
        for other in ids.into_iter().skip(1) {
            self.merge_folder_counts(id, other)?;
        }
        for folder in folders
            .iter()
            .filter(|folder| !known.iter().any(|(_, path)| path == *folder))
        {
            let sql = "INSERT INTO folder_paths (count_id, path) VALUES (?, ?) ON CONFLICT (count_id, path) DO NOTHING";
            self.send(sql, (id, folder.as_os_str().as_bytes()))?;
        }
        Ok(id)
    }

    fn merge_folder_counts(&self, into: i64, from: i64) -> Result<()> {
        for sql in [
            "UPDATE folder_counts SET version = version + 1,
                 bytes = bytes + (SELECT other.bytes FROM folder_counts other WHERE other.id = ?2)
             WHERE id = ?1",
            "UPDATE folder_paths SET count_id = ?1 WHERE count_id = ?2",
            "INSERT INTO folder_files (count_id, file, bytes)
             SELECT ?1, file, bytes FROM folder_files WHERE count_id = ?2
             ON CONFLICT (count_id, file) DO UPDATE SET bytes = folder_files.bytes + excluded.bytes",
        ] {
            self.send(sql, (into, from))?;
        }
        self.send("DELETE FROM folder_counts WHERE id = ?", [from])
    }

    /// A file has a row only while it holds something that a plugin added.
    fn grow_folder_file(&self, id: i64, file: FileId, growth: i64) -> Result<()> {
        let sql = "INSERT INTO folder_files (count_id, file, bytes) VALUES (?, ?, ?)
                   ON CONFLICT (count_id, file) DO UPDATE SET bytes = folder_files.bytes + excluded.bytes";
        self.send(sql, (id, file, growth))?;
        if growth <= 0 {
            self.send(
                "DELETE FROM folder_files WHERE count_id = ? AND file = ? AND bytes <= 0",
                (id, file),
            )?;
        }
        Ok(())
    }

    /// Returns false if the count has changed since it had this version.
    pub fn lower_folder_count(&self, id: i64, version: i64, bytes: i64) -> Result<bool> {
        let sql = "UPDATE folder_counts SET bytes = min(bytes, ?), version = version + 1 WHERE id = ? AND version = ?";
        Ok(self.run(sql, (bytes, id, version))? == 1)
    }

    /// Takes each file from its old figure to its new one, unless it has another by now.
    pub fn lower_folder_files(&self, id: i64, files: &[(FileId, i64, i64)]) -> Result<()> {
        for &(file, old, new) in files {
            let sql =
                "UPDATE folder_files SET bytes = ? WHERE count_id = ? AND file = ? AND bytes = ?";
            self.send(sql, (new, id, file, old))?;
            self.send(
                "DELETE FROM folder_files WHERE count_id = ? AND file = ? AND bytes <= 0",
                (id, file),
            )?;
        }
        Ok(())
    }

    /// Deletes up to `step` of a tenant's files, and then its counts. Returns true if more remain.
    pub fn purge_folder_counts(&self, tenant: &str, step: usize) -> Result<bool> {
        let sql = format!(
            "DELETE FROM folder_files WHERE (count_id, file) IN (
                 SELECT count_id, file FROM folder_counts JOIN folder_files ON count_id = id
                 WHERE tenant = ? LIMIT {step})"
        );
        if self.run(&sql, [tenant])? == step {
            return Ok(true);
        }
        self.send("DELETE FROM folder_counts WHERE tenant = ?", [tenant])?;
        Ok(false)
    }
}
