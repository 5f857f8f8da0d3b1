-- The key now leads with the range, so that the rows of one commit share a few pages of its index.
ALTER TABLE attempts DROP CONSTRAINT attempts_job_round_host_lease_range_start_range_end_key;
ALTER TABLE attempts ADD CONSTRAINT attempts_once UNIQUE (job, round, range_start, range_end, host, lease);

-- With an index on the id alone, Postgres looks for a job's first attempts among those of all earlier jobs.
ALTER TABLE attempts DROP CONSTRAINT attempts_pkey;
DROP INDEX attempts_by_job;
ALTER TABLE attempts ADD PRIMARY KEY (job, id);

-- One row. The term is its key, so a write's lock on it holds up a takeover, but not a renewal.
CREATE TABLE leader (
    term BIGINT PRIMARY KEY,
    -- Which server, where the others reach it, what they show it there, and where it keeps blobs.
    holder TEXT NOT NULL,
    address TEXT NOT NULL,
    pass TEXT NOT NULL,
    blobs TEXT NOT NULL,
    expires TIMESTAMPTZ NOT NULL
);

INSERT INTO leader VALUES (0, '', '', '', '', '-infinity');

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
    packed BYTEA NOT NULL,
    PRIMARY KEY (job, round, last_attempt)
);
