-- A random number that a restore replaces, since the events after it take numbers that others had.
ALTER TABLE scopes ADD COLUMN era INTEGER NOT NULL DEFAULT 0;
