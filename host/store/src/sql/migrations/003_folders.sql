-- What plugins have added to folders. A count belongs to no scope, since the files outlast any deployment.
CREATE TABLE folder_counts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    -- Empty if all the tenant's plugins share it.
    plugin TEXT NOT NULL,
    -- Added less freed, with what hosts have reserved and not yet used.
    bytes INTEGER NOT NULL DEFAULT 0,
    -- Rises whenever a host reports a change to the folders.
    version INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX folder_counts_by_owner ON folder_counts (tenant, plugin);

-- The folders that each count covers.
CREATE TABLE folder_paths (
    count_id INTEGER NOT NULL REFERENCES folder_counts ON DELETE CASCADE,
    path BLOB NOT NULL,
    PRIMARY KEY (count_id, path)
) STRICT, WITHOUT ROWID;

-- What plugins have added to each file, so that it can be given back when somebody else removes the file.
CREATE TABLE folder_files (
    count_id INTEGER NOT NULL REFERENCES folder_counts ON DELETE CASCADE,
    file INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (count_id, file)
) STRICT, WITHOUT ROWID;
