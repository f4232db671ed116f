//! From the store to a working copy.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Component, Path};

use vivarium_protocol::Digest;

use super::disk::{self, PIECE, Version};
use super::{CONTENTS, HomeCopy, Known, RECORDS, Record, key_of, read_edition};
use crate::{Error, Result};

impl HomeCopy {
    /// Fails with `Conflict` if the home changes while it is read.
    pub(super) async fn restore(&mut self) -> Result<()> {
        let edition = read_edition(&mut self.scope.begin()).await?;
        if edition == self.edition {
            return Ok(());
        }
        let records = self.read_records().await?;
        let gone = self.known.keys().filter(|it| !records.contains_key(*it));
        // A folder's name sorts before the names in it.
        for name in gone.rev().cloned().collect::<Vec<_>>() {
            self.remove_if_unchanged(&name).await?;
        }
        for (name, record) in records {
            match self.known.get_mut(&name) {
                Some(known) if known.record.version == record.version => {
                    let (old, new) = (known.record.modified, record.modified);
                    known.record = record;
                    if old != new {
                        self.on_disk(&name, move |path| disk::follow_time(&path, old, new))
                            .await?;
                    }
                }
                _ => {
                    self.take_in(&record).await?;
                    let stamp = None;
                    self.known.insert(name, Known { record, stamp });
                }
            }
        }
        self.edition = edition;
        Ok(())
    }

    async fn read_records(&self) -> Result<BTreeMap<String, Record>> {
        let (mut records, mut after) = (BTreeMap::new(), None);
        loop {
            let mut transaction = self.scope.begin();
            let page = transaction.scan(RECORDS, "", after.as_deref(), usize::MAX);
            let page = page.await?;
            if page.is_empty() {
                return Ok(records);
            }
            for (key, value) in page {
                // A backup could have been edited to name any file of the machine.
                let stays_inside = |record: &Record| {
                    let mut parts = Path::new(&record.name).components().peekable();
                    parts.peek().is_some() && parts.all(|it| matches!(it, Component::Normal(_)))
                };
                let record = postcard::from_bytes(&value).ok().filter(stays_inside);
                let damaged = || Error::Database("the record of a home's file is damaged".into());
                let record = record.ok_or_else(damaged)?;
                records.insert(record.name.clone(), record);
                after = Some(key);
            }
        }
    }

    /// What has been changed here stays, and is then saved as new.
    async fn remove_if_unchanged(&mut self, name: &str) -> Result<()> {
        let base = self.known.get(name).map(|it| it.record.version.clone());
        let freed = self.on_disk(name, move |path| {
            let is_in_use = path.read_dir().is_ok_and(|mut it| it.next().is_some());
            if !is_in_use && Version::read(&path)? == base {
                return disk::remove(&path);
            }
            Ok(0)
        });
        self.folder.space().add(-freed.await?);
        self.known.remove(name);
        Ok(())
    }

    /// Puts another host's version of a name in the place of this copy's.
    async fn take_in(&mut self, record: &Record) -> Result<()> {
        let (name, theirs) = (&record.name, &record.version);
        let base = self.known.get(name).map(|it| it.record.version.clone());
        let ours = self.on_disk(name, |path| Version::read(&path)).await?;
        if ours.as_ref() == Some(theirs) {
            return Ok(());
        }
        let (mut tail, mut is_overruled) = (None, false);
        // A program makes a database's file before it can lock it, and nothing is lost with that.
        let is_only_made = base.is_none()
            && ours
                .as_ref()
                .is_some_and(|it| !it.is_folder && it.length == 0);
        if let Some(ours) = ours.as_ref().filter(|_| ours != base && !is_only_made) {
            if let Some(base) = base.filter(|_| !theirs.is_folder) {
                let added = move |path: std::path::PathBuf| {
                    Ok(base.is_start_of(&path)?.then_some(base.length))
                };
                tail = self.on_disk(name, added).await?;
            }
            is_overruled = tail.is_none() && !(ours.is_folder && theirs.is_folder);
        }

        let have = ours.as_ref().map_or(&[][..], |ours| &ours.pieces);
        let differs = |index: &usize| have.get(*index) != theirs.pieces.get(*index);
        let pieces: Vec<_> = (0..theirs.pieces.len()).filter(differs).collect();
        self.fetch(record, &pieces).await?;

        let (root, arrived) = (self.folder.path(), self.folder.beside());
        let (own, space) = (record.clone(), self.folder.space().clone());
        let put = self.on_disk(name, move |path| {
            let theirs = &own.version;
            space.add(disk::make_way_to(&root, &own.name)?);
            match ours {
                Some(ours) if ours.is_folder != theirs.is_folder => {
                    space.add(-disk::remove(&path)?);
                }
                Some(ours) => space.add(
                    -tail.map_or(ours.cost(), |base| (disk::ENTRY_BYTES + base).cast_signed()),
                ),
                None => {}
            }
            space.add(theirs.cost());
            if theirs.is_folder {
                fs::create_dir_all(&path)?;
            } else {
                disk::rewrite(&path, theirs, &arrived, &pieces, tail)?
                    .set_modified(own.modified)?;
            }
            fs::remove_file(arrived)?;
            disk::set_mode(&path, theirs)
        });
        put.await?;
        if is_overruled {
            self.overruled.push(name.clone());
        }
        Ok(())
    }

    /// Gathers pieces of a file beside the working copy, so that a failure leaves that whole.
    async fn fetch(&self, record: &Record, pieces: &[usize]) -> Result<()> {
        let arrived = self.folder.beside();
        self.on_disk(&record.name, |_| File::create(arrived))
            .await?;
        for &index in pieces {
            let bytes = self.read_piece(record, index).await?;
            let is_right =
                |it: &Vec<u8>| *Digest::of(it).as_bytes() == record.version.pieces[index];
            let bytes = bytes.filter(is_right).ok_or(Error::Conflict)?;
            let (arrived, start) = (self.folder.beside(), index as u64 * PIECE);
            let write = move |_| disk::write_range(&arrived, start, &bytes);
            self.on_disk(&record.name, write).await?;
        }
        Ok(())
    }

    async fn read_piece(&self, record: &Record, index: usize) -> Result<Option<Vec<u8>>> {
        let Some(blob) = record.blobs.get(index) else {
            return self
                .scope
                .begin()
                .get(CONTENTS, &key_of(&record.name))
                .await;
        };
        match self.scope.blob(blob).await? {
            Some(reader) => reader.read_to_end().await.map(Some),
            None => Ok(None),
        }
    }
}
