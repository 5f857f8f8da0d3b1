-- The key now leads with the range, so that the rows of one commit share a few pages of its index.
-- SQLite cannot change a key in place.
CREATE TABLE rekeyed (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job BIGINT NOT NULL,
    round BIGINT NOT NULL,
    host BIGINT NOT NULL REFERENCES hosts (id),
    lease BIGINT NOT NULL,
    range_start BIGINT NOT NULL,
    range_end BIGINT NOT NULL,
    accepted TEXT NOT NULL,
    checks TEXT NOT NULL DEFAULT '[]',
    device_index BIGINT NOT NULL,
    device_name TEXT NOT NULL,
    driver TEXT NOT NULL,
    busy_us BIGINT NOT NULL,
    result_digest TEXT NOT NULL,
    result_start BIGINT NOT NULL DEFAULT 0,
    result BLOB NOT NULL,
    FOREIGN KEY (job, round) REFERENCES rounds (job, round),
    UNIQUE (job, round, range_start, range_end, host, lease)
);

INSERT INTO rekeyed
SELECT id, job, round, host, lease, range_start, range_end, accepted, checks, device_index, device_name, driver,
    busy_us, result_digest, result_start, result
FROM attempts;

DELETE FROM sqlite_sequence WHERE name = 'rekeyed';
UPDATE sqlite_sequence SET name = 'rekeyed' WHERE name = 'attempts';
DROP TABLE attempts;
ALTER TABLE rekeyed RENAME TO attempts;

CREATE INDEX attempts_by_job ON attempts (job, id);
CREATE INDEX attempts_by_blob ON attempts (result_digest) WHERE result_digest <> '';

-- Whether its attempts and its lanes are all there (0), being deleted (1) or gone (2).
ALTER TABLE jobs ADD COLUMN pruning BIGINT NOT NULL DEFAULT 0;

CREATE INDEX jobs_to_prune ON jobs (ended_ms) WHERE pruning < 2;

-- No blob is deleted before the latest of these times, since a backup or a check is reading them.
CREATE TABLE pins (
    id BIGINT PRIMARY KEY,
    until_ms BIGINT NOT NULL
);

-- Blobs whose earlier keys in a bucket may yet be hit by a deletion, and how many such keys each has.
CREATE TABLE spent_keys (
    digest TEXT PRIMARY KEY,
    spent BIGINT NOT NULL
);

-- What a restart needs of a round's attempts up to one, packed. It can always be made again from them.
CREATE TABLE recaps (
    job BIGINT NOT NULL,
    round BIGINT NOT NULL,
    last_attempt BIGINT NOT NULL,
    packed BLOB NOT NULL,
    PRIMARY KEY (job, round, last_attempt)
);
