-- A subscriber to which the host sends its events, as POSTs. `callback` is null for every other.
ALTER TABLE subscribers ADD COLUMN callback TEXT;
ALTER TABLE subscribers ADD COLUMN callback_expires INTEGER;
-- How the latest POSTs went, as the host that sent them wrote it.
ALTER TABLE subscribers ADD COLUMN callback_status TEXT;
