use crate::changes::Stamp;
use crate::database::{Batch, Db};
use crate::{Error, Record, RecordKey, Result};

/// The row of a deleted record goes to a new one after this many changes, so that such rows do not
/// pile up. A host that missed the deletion learns of it from the new record. One of release 0.1.0
/// does not, and gets this long to stop.
const TOMBSTONE_CHANGES: Stamp = 100;

impl Db {
    pub fn records_since(&self, stamp: Stamp) -> Result<Vec<Record>> {
        // A record may be deleted and made again, and then the deletion has the lower id.
        let sql = "SELECT id, stamp, tenant, kind, name, value FROM records WHERE stamp > ? ORDER BY stamp, id";
        self.all(sql, [stamp], |row| {
            let content = match row.get(5)? {
                Some(value) => Some((
                    RecordKey {
                        tenant: row.get(2)?,
                        kind: row.get(3)?,
                        name: row.get(4)?,
                    },
                    value,
                )),
                None => None,
            };
            Ok(Record {
                id: row.get(0)?,
                stamp: row.get(1)?,
                content,
            })
        })
    }
}

impl Batch {
    pub fn write_records(&self, seen: Stamp, writes: &[(RecordKey, Option<String>)]) -> Result<()> {
        let (newest,): (Stamp,) = self.row("SELECT coalesce(max(stamp), 0) FROM records", ())?;
        if newest != seen {
            return Err(Error::Conflict);
        }
        let set =
            "INSERT INTO records (stamp, tenant, kind, name, value) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT (tenant, kind, name) DO UPDATE SET stamp = ?1, value = ?5";
        let reuse = "UPDATE records SET tenant = ?1, kind = ?2, name = ?3
                     WHERE id = (SELECT id FROM records INDEXED BY records_deleted WHERE tenant IS NULL AND stamp < ?4 LIMIT 1)
                     AND NOT EXISTS (SELECT 1 FROM records WHERE tenant = ?1 AND kind = ?2 AND name = ?3)";
        let delete =
            "UPDATE records SET stamp = ?, tenant = NULL, kind = NULL, name = NULL, value = NULL
                      WHERE tenant = ? AND kind = ? AND name = ?";
        for (RecordKey { tenant, kind, name }, value) in writes {
            match value {
                Some(value) => {
                    self.send(reuse, (tenant, kind, name, seen - TOMBSTONE_CHANGES))?;
                    self.send(set, (seen + 1, tenant, kind, name, value))?;
                }
                None => self.send(delete, (seen + 1, tenant, kind, name))?,
            }
        }
        Ok(())
    }
}
