CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    status TEXT NOT NULL,
    started REAL NOT NULL,
    updated REAL NOT NULL,
    totals BLOB NOT NULL
);

-- One row for each commit: a JSON array of events, and its CRC-32.
CREATE TABLE IF NOT EXISTS log (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    checksum INTEGER NOT NULL,
    events BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS log_by_run ON log (run);

-- An index of the log's reusable results, up to row `indexed.log`. It is brought up to date when --cache is used.
CREATE TABLE IF NOT EXISTS cache (
    fingerprint TEXT NOT NULL,
    reads TEXT NOT NULL,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    result BLOB NOT NULL,
    PRIMARY KEY (fingerprint, reads, run)
);
CREATE INDEX IF NOT EXISTS cache_by_run ON cache (run);
CREATE TABLE IF NOT EXISTS indexed (log INTEGER NOT NULL);
INSERT INTO indexed VALUES (0);
