-- Large contents, each stored once, compressed with Zstandard. One with a `base` has that blob as its dictionary.
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    base TEXT,
    data BLOB NOT NULL
);
CREATE INDEX whole_blobs ON blobs (name) WHERE base IS NULL;

-- The fields of a log row's events whose value is a blob. In the row itself they are empty.
CREATE TABLE blob_uses (
    log INTEGER NOT NULL REFERENCES log ON DELETE CASCADE,
    position INTEGER NOT NULL,
    field TEXT NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (log, position, field)
) WITHOUT ROWID;
