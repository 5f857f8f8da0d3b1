-- What its owner calls it, the `kind` of its spec, and what a search looks in, in lower case.
ALTER TABLE jobs ADD COLUMN name TEXT;
ALTER TABLE jobs ADD COLUMN kind TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN words TEXT NOT NULL DEFAULT '';
-- The `Idempotency-Key` that it came with, and the hash of what was submitted.
ALTER TABLE jobs ADD COLUMN request_key TEXT;
ALTER TABLE jobs ADD COLUMN request_hash TEXT;
-- Its time against the ideal, as JSON, once it is done.
ALTER TABLE jobs ADD COLUMN finish TEXT;

UPDATE jobs SET kind = json_extract(spec, '$.kind'),
    words = LOWER(COALESCE(json_extract(spec, '$.scene'), json_extract(spec, '$.source'), json_extract(spec, '$.a'), json_extract(spec, '$.kind')));

CREATE UNIQUE INDEX jobs_by_request ON jobs (account, request_key);
CREATE INDEX jobs_by_end ON jobs (ended_ms);

-- What a job's page shows of how it went, as JSON. No result depends on these.
CREATE TABLE histories (
    job BIGINT PRIMARY KEY REFERENCES jobs (id),
    summary TEXT NOT NULL
);

CREATE TABLE lanes (
    job BIGINT NOT NULL REFERENCES jobs (id),
    number BIGINT NOT NULL,
    lane TEXT NOT NULL,
    PRIMARY KEY (job, number)
);

-- Accepted work in the five seconds from a time, in thousands of operations.
CREATE TABLE throughput (
    start_ms BIGINT PRIMARY KEY,
    work BIGINT NOT NULL
);

-- Blobs that something has stopped using. Each is deleted unless something else uses it.
CREATE TABLE orphans (
    digest TEXT PRIMARY KEY
);

-- A job's inputs are among its files, so that none is deleted while the job is kept.
INSERT INTO job_files (job, role, name, digest)
SELECT job, 'input', digest, digest FROM (
    SELECT job, value AS digest FROM rounds, json_each(work, '$.inputs')
    UNION SELECT job, json_extract(value, '$.file') FROM rounds, json_each(work, '$.sliced')
    UNION SELECT job, json_extract(value, '$.hashes') FROM rounds, json_each(work, '$.sliced')
) AS inputs;

-- When its account last sent it or asked after it, unless a job has used it since.
ALTER TABLE account_files ADD COLUMN wanted_ms BIGINT;

CREATE INDEX job_files_by_digest ON job_files (digest);
CREATE INDEX account_files_by_digest ON account_files (digest);
CREATE INDEX attempts_by_blob ON attempts (result_digest) WHERE result_digest <> '';

ALTER TABLE hosts ADD COLUMN disabled BIGINT NOT NULL DEFAULT 0;
-- Its devices as JSON, and when it was last heard from.
ALTER TABLE hosts ADD COLUMN devices TEXT NOT NULL DEFAULT '[]';
ALTER TABLE hosts ADD COLUMN seen_ms BIGINT;

-- Whether the leaderboard names it.
ALTER TABLE accounts ADD COLUMN listed BIGINT NOT NULL DEFAULT 1;
