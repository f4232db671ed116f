//! Usage, and the bytes that scopes hold.

use std::collections::BTreeMap;
use std::ops::Range;

use super::columns::{signed, unsigned};
use crate::changes::Stamp;
use crate::database::{Batch, Db};
use crate::{Grain, Millis, Result, UsageFilter, UsageKey, Used};

/// The sum, over rows `s` of `scopes`, of their stores, their blobs and the events that somebody
/// waits for.
const BYTES: &str = "CAST(coalesce(sum(s.store_bytes + s.blob_bytes + s.pushed_bytes - coalesce((
    SELECT bytes_before FROM events
    WHERE events.scope = s.id AND seq > (SELECT tail FROM tails WHERE tails.scope = s.id) ORDER BY seq LIMIT 1
), s.pushed_bytes)), 0) AS BIGINT)";

impl Db {
    pub fn stored(&self, tenant: &str) -> Result<Vec<(String, u64)>> {
        let sql = format!(
            "SELECT s.deployment, {BYTES} FROM scopes s WHERE s.tenant = ? GROUP BY s.deployment"
        );
        self.all(&sql, [tenant], |row| {
            Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs()))
        })
    }

    pub fn mergeable_usage_rows(&self, tenant: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM usage WHERE tenant = ? AND grain IS NOT NULL";
        self.row(sql, [tenant])
            .map(|(rows,): (i64,)| rows.unsigned_abs())
    }

    pub fn oldest_usage_finer_than(&self, tenant: &str, grain: Grain) -> Result<Option<Millis>> {
        let sql = "SELECT start FROM usage WHERE tenant = ? AND grain < ? ORDER BY start";
        self.first(sql, (tenant, grain as i64), |row| row.get(0))
    }

    pub fn usage(&self, filter: &UsageFilter) -> Result<Vec<(UsageKey, Used)>> {
        let UsageFilter {
            tenant,
            deployment,
            since,
            until,
            step,
            limit,
        } = filter;
        let whose = if tenant.is_some() {
            "tenant = ?1"
        } else {
            "tenant = coalesce(?1, tenant)"
        };
        let sums = ["calls", "errors", "refused", "cpu_micros", "events"]
            .map(|it| format!("CAST(sum({it}) AS BIGINT)"));
        let sql = format!(
            "SELECT start - start % {step}, tenant, deployment, {}, max(stored_bytes) FROM usage
             WHERE {whose} AND deployment = coalesce(?2, deployment) AND start >= ?3 AND start < ?4
             GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT ?5",
            sums.join(", ")
        );
        self.all(
            &sql,
            (tenant, deployment, since, until, signed(*limit)),
            |row| {
                let count = |column| row.get::<i64>(column).map(i64::unsigned_abs);
                let key = UsageKey {
                    start: row.get(0)?,
                    tenant: row.get(1)?,
                    deployment: row.get(2)?,
                };
                let (calls, errors, refused) = (count(3)?, count(4)?, count(5)?);
                Ok((
                    key,
                    Used {
                        calls,
                        errors,
                        refused,
                        cpu_micros: count(6)?,
                        events: count(7)?,
                        stored_bytes: count(8)?,
                    },
                ))
            },
        )
    }
}

impl Batch {
    pub fn write_usage(&self, writer: &str, seen: Stamp, rows: &[(UsageKey, Used)]) -> Result<()> {
        self.write_records(seen, &[])?;
        for (key, used) in rows {
            self.put_usage(key, writer, Grain::Hour, used)?;
        }
        Ok(())
    }

    fn put_usage(&self, key: &UsageKey, writer: &str, grain: Grain, used: &Used) -> Result<()> {
        let sql = "INSERT INTO usage
                       (tenant, start, deployment, writer, calls, errors, refused, cpu_micros, events, stored_bytes, grain)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
                   ON CONFLICT (tenant, start, deployment, writer) DO UPDATE
                   SET calls = ?5, errors = ?6, refused = ?7, cpu_micros = ?8, events = ?9, stored_bytes = ?10";
        let UsageKey {
            start,
            tenant,
            deployment,
        } = key;
        let [calls, errors, refused, cpu, events, stored] = [
            used.calls,
            used.errors,
            used.refused,
            used.cpu_micros,
            used.events,
            used.stored_bytes,
        ]
        .map(signed);
        self.send(
            sql,
            (
                tenant,
                start,
                deployment,
                writer,
                calls,
                errors,
                refused,
                cpu,
                events,
                stored,
                grain as i64,
            ),
        )
    }

    /// Returns by how many rows that leaves fewer.
    pub fn merge_usage(&self, tenant: &str, times: Range<Millis>, grain: Grain) -> Result<u64> {
        let sql = "DELETE FROM usage WHERE tenant = ? AND start >= ? AND start < ? AND grain <= ?
                   RETURNING calls, errors, refused, cpu_micros, events, stored_bytes, deployment, grain";
        let rows = self.all(sql, (tenant, times.start, times.end, grain as i64), |row| {
            let count = |column| unsigned(row, column);
            let (calls, errors, refused) = (count(0)?, count(1)?, count(2)?);
            let used = Used {
                calls,
                errors,
                refused,
                cpu_micros: count(3)?,
                events: count(4)?,
                stored_bytes: count(5)?,
            };
            Ok((
                used,
                row.get::<String>(6)?,
                row.get::<i64>(7)? == Grain::TenantMonth as i64,
            ))
        })?;
        let (deleted, mut whole, mut parts) =
            (rows.len(), Used::default(), BTreeMap::<String, Used>::new());
        for (used, deployment, is_whole) in rows {
            let sum = if is_whole {
                &mut whole
            } else {
                parts.entry(deployment).or_default()
            };
            sum.add(used);
        }
        if grain == Grain::TenantMonth && deleted > 0 {
            // The deployments held their bytes side by side.
            let stored_bytes = parts.values().map(|used| used.stored_bytes).sum();
            for used in parts.values() {
                whole.add(Used {
                    stored_bytes,
                    ..*used
                });
            }
            parts = BTreeMap::from([(String::new(), whole)]);
        }
        let fewer = deleted.saturating_sub(parts.len());
        for (deployment, used) in parts {
            let key = UsageKey {
                start: times.start,
                tenant: tenant.into(),
                deployment,
            };
            self.put_usage(&key, &format!("merged-{}", grain as i64), grain, &used)?;
        }
        Ok(fewer as u64)
    }

    /// Deletes at most `step` rows, and returns whether there may be more.
    pub fn purge_usage(&self, tenant: &str, step: usize) -> Result<bool> {
        let sql =
            "DELETE FROM usage WHERE rowid IN (SELECT rowid FROM usage WHERE tenant = ? LIMIT ?)";
        Ok(self.run(sql, (tenant, signed(step)))? == step)
    }
}
