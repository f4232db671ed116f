-- Times are milliseconds since 1970, UTC. Large columns come last, so that reading the others skips their pages.

CREATE TABLE scopes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    deployment TEXT NOT NULL,
    -- Empty for the deployment's own scope.
    caller TEXT NOT NULL DEFAULT '',
    -- Rises with each change that other hosts should hear of.
    changed INTEGER NOT NULL DEFAULT 0,
    -- Counts the commits that wrote entries.
    version INTEGER NOT NULL DEFAULT 0,
    subscribers_version INTEGER NOT NULL DEFAULT 0,
    store_bytes INTEGER NOT NULL DEFAULT 0,
    jobs INTEGER NOT NULL DEFAULT 0,
    blobs INTEGER NOT NULL DEFAULT 0,
    blob_bytes INTEGER NOT NULL DEFAULT 0,
    -- The newest event's seq, and the size of all events ever pushed.
    head INTEGER NOT NULL DEFAULT 0,
    pushed_bytes INTEGER NOT NULL DEFAULT 0,
    -- Each event up to this one was settled by some subscriber, or expired. A new subscriber starts here.
    claimed INTEGER NOT NULL DEFAULT 0,
    UNIQUE (tenant, deployment, caller)
) STRICT;

-- The host's own values, which guests cannot see.
CREATE TABLE kept (
    -- Here and in leases, the reference stops a host that has yet to hear of a deletion. Other writes read the scope.
    scope INTEGER NOT NULL REFERENCES scopes,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (scope, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE entries (
    scope INTEGER NOT NULL,
    bucket TEXT NOT NULL,
    key BLOB NOT NULL,
    version INTEGER NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (scope, bucket, key)
) STRICT;

CREATE TABLE hosts (id TEXT PRIMARY KEY, beat INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE leases (
    epoch INTEGER PRIMARY KEY AUTOINCREMENT,
    scope INTEGER NOT NULL REFERENCES scopes,
    name TEXT NOT NULL,
    host TEXT NOT NULL,
    UNIQUE (scope, name)
) STRICT;
CREATE INDEX leases_by_host ON leases (host);

CREATE TABLE events (
    scope INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    -- The scope's pushed_bytes before this event, so that a backlog's size is one subtraction.
    bytes_before INTEGER NOT NULL,
    id TEXT NOT NULL,
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    feature_set TEXT NOT NULL,
    to_identity TEXT,
    to_name TEXT,
    has_blobs INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (scope, seq)
) STRICT;

CREATE TABLE subscribers (
    id INTEGER PRIMARY KEY,
    scope INTEGER NOT NULL,
    identity TEXT NOT NULL,
    name TEXT NOT NULL,
    presence TEXT NOT NULL,
    -- The host that a transient subscriber goes with.
    host TEXT,
    seen INTEGER NOT NULL,
    -- Each event up to this one is settled.
    cursor INTEGER NOT NULL,
    skipped INTEGER NOT NULL DEFAULT 0,
    expired INTEGER NOT NULL DEFAULT 0,
    granted TEXT NOT NULL,
    UNIQUE (scope, identity, name)
) STRICT;
CREATE INDEX subscribers_by_host ON subscribers (host) WHERE host IS NOT NULL;

-- Events settled ahead of a subscriber's cursor.
CREATE TABLE settled (
    subscriber INTEGER NOT NULL REFERENCES subscribers ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    PRIMARY KEY (subscriber, seq)
) STRICT, WITHOUT ROWID;

-- Nobody waits for an event at or before its scope's tail.
CREATE VIEW tails AS
SELECT id AS scope, min(claimed, coalesce((SELECT min(cursor) FROM subscribers WHERE scope = scopes.id), claimed)) AS tail
FROM scopes;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    scope INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    feature_set TEXT NOT NULL,
    owner_identity TEXT,
    owner_name TEXT,
    due INTEGER NOT NULL,
    -- When a relative delay began. A clock that reads earlier was set back.
    since INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    firing INTEGER NOT NULL DEFAULT 0,
    body BLOB NOT NULL,
    UNIQUE (scope, kind, name)
) STRICT;
CREATE INDEX jobs_by_due ON jobs (scope, kind, feature_set, due, id);
CREATE INDEX jobs_by_since ON jobs (scope, kind, feature_set, since) WHERE since IS NOT NULL;

CREATE TABLE blobs (
    id TEXT PRIMARY KEY,
    scope INTEGER NOT NULL,
    size INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    -- The seq of the newest event that refers to it.
    held_by INTEGER NOT NULL DEFAULT 0,
    digest BLOB NOT NULL,
    mime_type TEXT NOT NULL,
    name TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX blobs_by_expiry ON blobs (scope, expires, held_by);
CREATE INDEX blobs_by_time ON blobs (expires, scope, held_by);

-- The blobs that each event refers to.
CREATE TABLE attachments (
    scope INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (scope, seq, blob),
    FOREIGN KEY (scope, seq) REFERENCES events (scope, seq) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

-- At most one row: the last scope that the sweep looked at.
CREATE TABLE sweeps (reached INTEGER NOT NULL) STRICT;

-- Tenants, deployments, tokens and secrets. A deleted record keeps only its id and stamp, so that other hosts hear of it.
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    -- Numbers the changes to this table in commit order.
    stamp INTEGER NOT NULL,
    tenant TEXT,
    kind TEXT,
    name TEXT,
    value TEXT,
    UNIQUE (tenant, kind, name)
) STRICT;
CREATE INDEX records_by_stamp ON records (stamp);

-- HTTP sessions that any host may adopt. One that has ended has no owner.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 0,
    -- Numbers, in commit order, the changes to those that a second host has held. 0 for the others.
    stamp INTEGER NOT NULL DEFAULT 0,
    expires INTEGER NOT NULL,
    state TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_stamp ON sessions (stamp) WHERE stamp > 0;
CREATE INDEX sessions_by_expiry ON sessions (expires);
CREATE INDEX sessions_by_tenant ON sessions (tenant);

CREATE TABLE audit (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    deployment TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL,
    -- For a row of many entries: the microsecond of the oldest, and the entries. `at` is then that of the newest.
    began INTEGER,
    pack BLOB
) STRICT;
CREATE INDEX audit_by_time ON audit (at, seq);
CREATE INDEX audit_by_action ON audit (action, at, seq);
CREATE INDEX audit_by_actor ON audit (actor, at, seq);
CREATE INDEX audit_by_tenant ON audit (tenant, at, seq);
CREATE INDEX audit_by_tenant_action ON audit (tenant, action, at, seq);
CREATE INDEX audit_by_tenant_actor ON audit (tenant, actor, at, seq);
CREATE INDEX audit_by_deployment ON audit (tenant, deployment, at, seq);
CREATE INDEX audit_by_deployment_action ON audit (tenant, deployment, action, at, seq);

-- One row if the blobs are outside the data folder: the name that they are under there.
CREATE TABLE blob_store (installation TEXT NOT NULL) STRICT;

-- What a deployment used in the hour from `start`, as one run of a host counted it.
CREATE TABLE usage (
    tenant TEXT NOT NULL,
    start INTEGER NOT NULL,
    deployment TEXT NOT NULL,
    writer TEXT NOT NULL,
    calls INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    cpu_micros INTEGER NOT NULL,
    events INTEGER NOT NULL,
    stored_bytes INTEGER NOT NULL,
    PRIMARY KEY (tenant, start, deployment, writer)
) STRICT;
CREATE INDEX usage_by_time ON usage (start);
