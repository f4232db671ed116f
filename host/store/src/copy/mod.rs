//! Copying a whole store to another, of either kind: for moving to a cluster, and for backups.

mod blobs;
mod tables;

use std::collections::HashSet;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::database::{Batch, Db, Host, Lane, Link};
use crate::{Error, Result, Store, blocking};
use tables::Table;

/// A live source may delete a blob between the snapshot and its turn. Each further try has only the
/// new ones to copy.
const TRIES: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copied {
    pub rows: u64,
    pub blobs: u64,
    pub blob_bytes: u64,
}

impl Store {
    /// Copies one consistent state of this store, which may be in use, to an empty one, and reads
    /// the copy back to verify it. The target gets all the rows or none, so a copy that failed can
    /// be run again.
    pub async fn copy_to(&self, target: &Store) -> Result<Copied> {
        let (source, target, runtime) = (self.clone(), target.clone(), Handle::current());
        blocking(move || {
            let (tables, from) = (Table::all()?, connect(&source.0.database.host)?);
            require_empty(&connect(&target.0.database.host)?, &tables)?;
            let mut copier = blobs::Copier {
                source: &source,
                target: &target,
                runtime,
                done: HashSet::new(),
            };
            for _ in 0..TRIES {
                let copied = from.snapshot(|| {
                    let Some(blobs) = copier.copy_all(&from)? else {
                        return Ok(None);
                    };
                    let to = Batch::begin(connect(&target.0.database.host)?, Lane::Installation)?;
                    require_empty(&to, &tables)?;
                    let rows = tables::copy(&tables, &from, &to)?;
                    to.commit_all()?;
                    Ok(Some(Copied { rows, ..blobs }))
                })?;
                if let Some(copied) = copied {
                    return Ok(copied);
                }
            }
            Err(Error::Invalid(
                "blobs are deleted faster than they can be copied; try at a quieter time".into(),
            ))
        })
        .await
    }
}

fn connect(host: &Arc<Host>) -> Result<Db> {
    let db = Db::connect(host)?;
    if let Link::Postgres(session) = &db.link {
        session.borrow_mut().be_patient()?;
    }
    Ok(db)
}

fn require_empty(db: &Db, tables: &[Table]) -> Result<()> {
    for Table { name, .. } in tables {
        if db.exists(&format!("SELECT 1 FROM {name}"), ())? {
            let way = "Give a new database or folder, which no host has used.";
            return Err(Error::Invalid(format!(
                "the target is not empty: it has {name}\n  {way}"
            )));
        }
    }
    Ok(())
}
