-- What a row counts towards its tenant's audit log, and the sum of that over the tenant's rows of the same kind up to
-- this one. Rows with neither are bounded by their age alone: the marks of gaps, and all rows from before this migration.
ALTER TABLE audit ADD COLUMN size INTEGER;
ALTER TABLE audit ADD COLUMN total INTEGER;
CREATE INDEX audit_packs ON audit (tenant, total) WHERE total IS NOT NULL AND began IS NOT NULL;
CREATE INDEX audit_changes ON audit (tenant, total) WHERE total IS NOT NULL AND began IS NULL;

-- The audit entries that calls wrote in their commits, until they are packed into `audit`. Times are microseconds.
CREATE TABLE staged_audit (
    writer TEXT NOT NULL,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    took INTEGER NOT NULL,
    -- Null while a call that has committed early is still running.
    outcome TEXT,
    tenant TEXT NOT NULL,
    deployment TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
) STRICT;
CREATE INDEX staged_audit_running ON staged_audit (writer, number) WHERE outcome IS NULL;

-- The hosts that may have audit entries in memory. Empty names stand for every tenant.
CREATE TABLE audit_writers (
    writer TEXT NOT NULL,
    tenant TEXT NOT NULL,
    deployment TEXT NOT NULL,
    -- The host has written all its entries from before this microsecond.
    written INTEGER NOT NULL,
    PRIMARY KEY (writer, tenant, deployment)
) STRICT;

-- How far a row has been merged with others. Null for rows from before this migration, which are never merged.
ALTER TABLE usage ADD COLUMN grain INTEGER;

-- The rows of deleted records, which new records take over.
CREATE INDEX records_deleted ON records (stamp) WHERE tenant IS NULL;
