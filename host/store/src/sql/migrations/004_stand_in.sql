-- Whether the policy stands in for a subscriber's grant: 'active', 'deferred' or 'ended'.
ALTER TABLE scopes ADD COLUMN stand_in TEXT NOT NULL DEFAULT 'active';
-- How many events expired while they waited for the first subscriber.
ALTER TABLE scopes ADD COLUMN expired_unclaimed INTEGER NOT NULL DEFAULT 0;
-- When a transient subscriber last came, while the stand-in was active.
ALTER TABLE scopes ADD COLUMN visited INTEGER NOT NULL DEFAULT 0;

-- An upgrade of the host starts no work that was not running before it.
UPDATE scopes SET stand_in = CASE
    WHEN EXISTS (SELECT 1 FROM subscribers WHERE subscribers.scope = scopes.id AND presence != 'transient') THEN 'ended'
    ELSE 'deferred'
END;
