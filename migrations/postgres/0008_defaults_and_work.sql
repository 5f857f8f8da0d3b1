-- A job that is open goes on with the hosts that it has had.
UPDATE jobs SET spec = '{"hosts":"any",' || substr(spec, 2) WHERE state IN ('queued', 'paused');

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

-- Convert the JSON of format 7. The right side of `||` wins, so a left side gives what the oldest rows lack.
INSERT INTO job_work
SELECT job, CAST(jsonb_strip_nulls(jsonb_build_object(
    'order', was -> 'order',
    'inputs', was -> 'inputs',
    'sliced', was -> 'sliced',
    'needs', JSONB '{"custom": false, "doubles": false, "memory": 0, "buffer": 0, "disk": 0}'
        || (COALESCE(was -> 'needs', '{}') - 'kernel_set')
        || jsonb_build_object('features', jsonb_build_array(was -> 'kernel')),
    'program', jsonb_build_object('kernel', jsonb_build_object(
        'name', was -> 'kernel',
        'params', was -> 'params',
        'shape', JSONB '{"scalar": "f32", "gather": "add"}'
            || ((was -> 'shape') - 'floats')
            || jsonb_build_object('values', was #> '{shape, floats}'),
        'time_limit', was -> 'time_limit',
        'block_input', CASE was #>> '{fed, with}'
            WHEN 'tiles' THEN ((was -> 'fed') - 'mesh') || jsonb_build_object(
                'tiling',
                ((was #> '{fed, mesh}') - 'leg_rounds')
                    || jsonb_build_object('epoch_supersteps', was #> '{fed, mesh, leg_rounds}')
            )
            WHEN 'tasks' THEN (was -> 'fed') || JSONB '{"with": "items"}'
        END
    ))
)) AS TEXT)
FROM (SELECT job, CAST(work AS JSONB) AS was FROM rounds) AS parsed;

-- Dropping the column also drops the unique key and the foreign key that it is part of.
ALTER TABLE attempts DROP COLUMN round;
ALTER TABLE attempts ADD FOREIGN KEY (job) REFERENCES jobs (id);
-- The range comes before the host, so that the rows of one commit share a few pages of the index.
ALTER TABLE attempts ADD CONSTRAINT attempts_once UNIQUE (job, range_start, range_end, host, lease);

DROP TABLE rounds;

-- What a restart needs of a job's attempts up to `last_attempt`, packed. It can always be made again from them.
ALTER TABLE recaps RENAME TO attempt_snapshots;
ALTER TABLE attempt_snapshots DROP COLUMN round;
ALTER TABLE attempt_snapshots ADD PRIMARY KEY (job, last_attempt);

-- Names in lower case, for searches. The server fills in those that are empty when it starts.
ALTER TABLE hosts ADD COLUMN name_key TEXT NOT NULL DEFAULT '';
ALTER TABLE hosts ADD COLUMN device_words TEXT NOT NULL DEFAULT '';
UPDATE jobs SET words = '';
