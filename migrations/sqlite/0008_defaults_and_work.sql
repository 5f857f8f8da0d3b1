-- A job that is open goes on with the hosts that it has had.
UPDATE jobs SET spec = json_set(spec, '$.hosts', 'any') WHERE state IN ('queued', 'paused');

-- How often a server has begun to make a job's output, and died before that was done.
ALTER TABLE jobs ADD COLUMN assemblies BIGINT NOT NULL DEFAULT 0;
-- What was read of its arrays, as JSON.
ALTER TABLE jobs ADD COLUMN arrays TEXT NOT NULL DEFAULT '[]';

-- All the blocks that a host has sent, and those for which it has been paid.
ALTER TABLE hosts ADD COLUMN sent_blocks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN paid_blocks BIGINT NOT NULL DEFAULT 0;

UPDATE hosts SET sent_blocks = sums.sent, paid_blocks = sums.paid
FROM (
    SELECT host, SUM(earned) AS sent, SUM(CASE WHEN credit > 0 THEN earned ELSE 0 END) AS paid
    FROM contributions GROUP BY host
) AS sums
WHERE sums.host = hosts.id;

-- For a browser's session, the hash of the token with which it was begun; empty if that was a password.
ALTER TABLE secrets ADD COLUMN parent TEXT;

UPDATE secrets SET parent = '' WHERE purpose = 'token' AND name = 'browser';

-- A job has one `Work`, as JSON. It is not a column of `jobs`, so that lists of jobs do not read it.
CREATE TABLE job_work (
    job BIGINT PRIMARY KEY REFERENCES jobs (id),
    work TEXT NOT NULL
);

INSERT INTO job_work SELECT job, work FROM rounds;

-- Convert the JSON of format 7. `->` keeps a number's digits, where `json_extract` would round a large one.
-- First fill in what the oldest rows lack, and name the kernel as the job's one feature.
UPDATE job_work SET work = json_insert(
    json_remove(work, '$.shape.floats', '$.needs.kernel_set'),
    '$.shape.values', work -> '$.shape.floats',
    '$.shape.scalar', 'f32',
    '$.shape.gather', 'add',
    '$.needs.features', json_array(work -> '$.kernel'),
    '$.needs.custom', json('false'),
    '$.needs.doubles', json('false'),
    '$.needs.memory', 0,
    '$.needs.buffer', 0,
    '$.needs.disk', 0
);

UPDATE job_work SET work = json_insert(
    json_remove(work, '$.fed.mesh'),
    '$.fed.tiling', json_insert(
        json_remove(work -> '$.fed.mesh', '$.leg_rounds'),
        '$.epoch_supersteps', work -> '$.fed.mesh.leg_rounds'
    )
) WHERE work ->> '$.fed.with' = 'tiles';

UPDATE job_work SET work = json_set(work, '$.fed.with', 'items') WHERE work ->> '$.fed.with' = 'tasks';

-- `json_patch` leaves out the keys whose values are null.
UPDATE job_work SET work = json_patch(
    json_remove(work, '$.kernel', '$.params', '$.shape', '$.time_limit', '$.fed'),
    json_object('program', json_object('kernel', json_object(
        'name', work -> '$.kernel',
        'params', work -> '$.params',
        'shape', work -> '$.shape',
        'time_limit', work -> '$.time_limit',
        'block_input', work -> '$.fed'
    )))
);

-- SQLite cannot drop a column that is part of a key, so `attempts` is copied to a table without `round`.
CREATE TABLE new_attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job BIGINT NOT NULL REFERENCES jobs (id),
    host BIGINT NOT NULL REFERENCES hosts (id),
    lease BIGINT NOT NULL,
    -- Positions in the job's order.
    range_start BIGINT NOT NULL,
    range_end BIGINT NOT NULL,
    -- The ranges for which this is the accepted attempt, and those on which it checks another, as JSON.
    accepted TEXT NOT NULL,
    checks TEXT NOT NULL DEFAULT '[]',
    device_index BIGINT NOT NULL,
    device_name TEXT NOT NULL,
    driver TEXT NOT NULL,
    busy_us BIGINT NOT NULL,
    -- A large result is in this blob, from this byte on. A small one is in `result`, and has an empty digest.
    result_digest TEXT NOT NULL,
    result_start BIGINT NOT NULL DEFAULT 0,
    result BLOB NOT NULL,
    -- The range comes before the host, so that the rows of one commit share a few pages of the index.
    UNIQUE (job, range_start, range_end, host, lease)
);

INSERT INTO new_attempts
SELECT id, job, host, lease, range_start, range_end, accepted, checks, device_index, device_name, driver,
    busy_us, result_digest, result_start, result
FROM attempts;

-- Keep the id sequence, so that the id of a deleted attempt is not used again.
DELETE FROM sqlite_sequence WHERE name = 'new_attempts';
UPDATE sqlite_sequence SET name = 'new_attempts' WHERE name = 'attempts';
DROP TABLE attempts;
ALTER TABLE new_attempts RENAME TO attempts;

CREATE INDEX attempts_by_job ON attempts (job, id);
CREATE INDEX attempts_by_blob ON attempts (result_digest) WHERE result_digest <> '';

DROP TABLE rounds;

-- What a restart needs of a job's attempts up to `last_attempt`, packed. It can always be made again from them.
CREATE TABLE attempt_snapshots (
    job BIGINT NOT NULL,
    last_attempt BIGINT NOT NULL,
    packed BLOB NOT NULL,
    PRIMARY KEY (job, last_attempt)
);

INSERT INTO attempt_snapshots SELECT job, last_attempt, packed FROM recaps;
DROP TABLE recaps;

-- Names in lower case, for searches. The server fills in those that are empty when it starts.
ALTER TABLE hosts ADD COLUMN name_key TEXT NOT NULL DEFAULT '';
ALTER TABLE hosts ADD COLUMN device_words TEXT NOT NULL DEFAULT '';
UPDATE jobs SET words = '';
