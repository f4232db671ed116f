-- Where each host listens, so that no other host lets a guest open a TCP connection to it.
CREATE TABLE listeners (
    host TEXT NOT NULL,
    port INTEGER NOT NULL,
    -- The origin that agents dial through a proxy, or the empty text.
    origin TEXT NOT NULL,
    PRIMARY KEY (host, port)
) STRICT, WITHOUT ROWID;
