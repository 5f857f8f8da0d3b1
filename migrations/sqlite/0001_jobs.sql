CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE hosts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    secret_hash TEXT NOT NULL UNIQUE,
    trusted BIGINT NOT NULL,
    joined_ms BIGINT NOT NULL
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- 'queued' until it ends: that it is running is known only from its leases and attempts.
    state TEXT NOT NULL,
    spec TEXT NOT NULL,
    warnings TEXT NOT NULL,
    blocks BIGINT NOT NULL,
    submitted_ms BIGINT NOT NULL,
    -- These are written when it ends.
    ended_ms BIGINT,
    blocks_stored BIGINT NOT NULL DEFAULT 0,
    error TEXT
);

CREATE INDEX jobs_by_state ON jobs (state, id);

CREATE TABLE rounds (
    job BIGINT NOT NULL REFERENCES jobs (id),
    round BIGINT NOT NULL,
    work TEXT NOT NULL,
    PRIMARY KEY (job, round)
);

CREATE TABLE job_files (
    job BIGINT NOT NULL REFERENCES jobs (id),
    -- 'upload', named by its path, or 'output', named by its format.
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (job, role, name)
);

-- Appended, never overwritten. Ranges count positions in the round's order.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job BIGINT NOT NULL,
    round BIGINT NOT NULL,
    host BIGINT NOT NULL REFERENCES hosts (id),
    lease BIGINT NOT NULL,
    range_start BIGINT NOT NULL,
    range_end BIGINT NOT NULL,
    -- The ranges for which this is the accepted attempt.
    accepted TEXT NOT NULL,
    device_index BIGINT NOT NULL,
    device_name TEXT NOT NULL,
    driver TEXT NOT NULL,
    busy_us BIGINT NOT NULL,
    -- A large result is in the blob store under this digest; otherwise this is empty.
    result_digest TEXT NOT NULL,
    result BLOB NOT NULL,
    FOREIGN KEY (job, round) REFERENCES rounds (job, round),
    UNIQUE (job, round, host, lease, range_start, range_end)
);

CREATE INDEX attempts_by_job ON attempts (job, id);
