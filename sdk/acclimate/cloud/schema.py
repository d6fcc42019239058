"""The trainer's tables. Step N takes a database from format version N to N + 1."""

_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE devices (
    name TEXT PRIMARY KEY,
    secret_hash BLOB NOT NULL UNIQUE,
    revoked INTEGER NOT NULL DEFAULT 0,
    uploads INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE conditions (
    number INTEGER PRIMARY KEY,
    descriptor BLOB NOT NULL,
    retired INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE uploads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    device TEXT NOT NULL,
    received REAL NOT NULL,
    condition INTEGER,  -- null until the teacher has seen the frame
    held_out INTEGER,
    teacher TEXT,
    features BLOB,
    thumbnail BLOB,
    descriptor BLOB,
    data BLOB NOT NULL
);
CREATE INDEX uploads_by_condition ON uploads (condition);
CREATE TABLE progress (
    model TEXT, condition INTEGER,
    trained_on INTEGER NOT NULL,
    converged INTEGER NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (model, condition)
);
CREATE TABLE profiles (
    model TEXT, condition INTEGER, version INTEGER,
    withdrawn INTEGER NOT NULL DEFAULT 0,
    frames INTEGER NOT NULL,
    agreement_before REAL NOT NULL,
    agreement_after REAL NOT NULL,
    signed BLOB NOT NULL,
    PRIMARY KEY (model, condition, version)
);
CREATE TABLE manifests (model TEXT PRIMARY KEY, sequence INTEGER NOT NULL, signed BLOB NOT NULL);
"""

_OPERATIONS = """
ALTER TABLE devices ADD COLUMN seen REAL;
ALTER TABLE devices ADD COLUMN report BLOB;
ALTER TABLE progress ADD COLUMN narrow INTEGER NOT NULL DEFAULT 0;
ALTER TABLE uploads ADD COLUMN look BLOB;  -- the descriptor that the trainer measured itself
DROP INDEX uploads_by_condition;
CREATE INDEX uploads_by_condition ON uploads (condition, device);
CREATE INDEX uploads_by_device ON uploads (device, condition);
CREATE INDEX uploads_by_age ON uploads (received);
-- What is stored for each device, and under the empty name for all. It spares each upload a scan.
CREATE TABLE holdings (device TEXT PRIMARY KEY, frames, bytes, waiting, waiting_bytes);
CREATE VIEW shares AS
    SELECT key, device AS holder, length(data) AS size, condition IS NULL AS unseen FROM uploads
    UNION ALL SELECT key, '', length(data), condition IS NULL FROM uploads;
INSERT INTO holdings
    SELECT holder, count(*), sum(size), sum(unseen), sum(unseen * size) FROM shares GROUP BY holder;
DROP VIEW shares;
CREATE TRIGGER stored AFTER INSERT ON uploads BEGIN
    INSERT OR IGNORE INTO holdings VALUES (new.device, 0, 0, 0, 0), ('', 0, 0, 0, 0);
    UPDATE holdings SET frames = frames + 1, bytes = bytes + length(new.data),
        waiting = waiting + 1, waiting_bytes = waiting_bytes + length(new.data)
    WHERE device IN (new.device, '');
END;
CREATE TRIGGER labelled AFTER UPDATE OF condition ON uploads WHEN old.condition IS NULL BEGIN
    UPDATE holdings SET waiting = waiting - 1, waiting_bytes = waiting_bytes - length(old.data)
    WHERE device IN (old.device, '');
END;
CREATE TRIGGER deleted AFTER DELETE ON uploads BEGIN
    UPDATE holdings SET frames = frames - 1, bytes = bytes - length(old.data),
        waiting = waiting - (old.condition IS NULL),
        waiting_bytes = waiting_bytes - (old.condition IS NULL) * length(old.data)
    WHERE device IN (old.device, '');
END;
"""

STEPS = (_TABLES, _OPERATIONS)
