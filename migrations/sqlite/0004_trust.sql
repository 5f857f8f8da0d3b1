CREATE TABLE accounts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    -- The name in lower case.
    name_key TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    -- Argon2, as a PHC string; empty if nobody can sign in to it.
    password_hash TEXT NOT NULL,
    disabled BIGINT NOT NULL DEFAULT 0,
    max_jobs BIGINT NOT NULL DEFAULT 20,
    max_storage BIGINT NOT NULL DEFAULT 107374182400,
    max_hosts BIGINT NOT NULL DEFAULT 100
);

-- Account 1, to which the data folder's admin.token and join.url belong.
INSERT INTO accounts (name, name_key, role, password_hash) VALUES ('admin', 'admin', 'admin', '');

CREATE TABLE secrets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    account BIGINT NOT NULL REFERENCES accounts (id),
    -- 'token', 'link' or 'invitation'.
    purpose TEXT NOT NULL,
    name TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    -- Whether a link's hosts are trusted.
    trusted BIGINT NOT NULL,
    -- The role that an invitation gives.
    gives TEXT,
    created_ms BIGINT NOT NULL
);

CREATE INDEX secrets_by_account ON secrets (account, id);

-- The blobs that an account has sent, or begun to send, and those made from them.
CREATE TABLE account_files (
    account BIGINT NOT NULL REFERENCES accounts (id),
    digest TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    whole BIGINT NOT NULL,
    touched_ms BIGINT NOT NULL,
    PRIMARY KEY (account, digest)
);

ALTER TABLE hosts ADD COLUMN account BIGINT NOT NULL DEFAULT 1;
-- Its confirmed blocks since its last wrong one, the wrong ones that count against it, and all of them.
ALTER TABLE hosts ADD COLUMN passed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN strikes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN mismatches BIGINT NOT NULL DEFAULT 0;
-- Credit and prices are in thousands of operations.
ALTER TABLE hosts ADD COLUMN credit BIGINT NOT NULL DEFAULT 0;

CREATE INDEX hosts_by_account ON hosts (account, id);

ALTER TABLE jobs ADD COLUMN account BIGINT NOT NULL DEFAULT 1;
-- What one block earns, and the bytes of its result.
ALTER TABLE jobs ADD COLUMN price BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN block_bytes BIGINT NOT NULL DEFAULT 0;
-- How it was checked, as JSON, once it is done.
ALTER TABLE jobs ADD COLUMN checking TEXT;
ALTER TABLE jobs ADD COLUMN flagged BIGINT NOT NULL DEFAULT 0;

CREATE INDEX jobs_by_account ON jobs (account, id);

-- The ranges on which it is a second opinion.
ALTER TABLE attempts ADD COLUMN checks TEXT NOT NULL DEFAULT '[]';

-- One host's part in one job.
CREATE TABLE contributions (
    job BIGINT NOT NULL REFERENCES jobs (id),
    host BIGINT NOT NULL REFERENCES hosts (id),
    -- The blocks for which its attempts are the accepted ones, and those with the copies that it was asked for.
    blocks BIGINT NOT NULL,
    earned BIGINT NOT NULL,
    -- The host's, when it first gave to the job.
    mismatches BIGINT NOT NULL DEFAULT 0,
    -- Its attempts up to this one vouch for nothing.
    void_until BIGINT NOT NULL DEFAULT 0,
    -- These are written when the job ends, or later.
    checked BIGINT NOT NULL DEFAULT 0,
    vouched BIGINT NOT NULL DEFAULT 0,
    credit BIGINT NOT NULL DEFAULT 0,
    flagged BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, host)
);

CREATE INDEX contributions_by_host ON contributions (host);

INSERT INTO contributions (job, host, blocks, earned)
SELECT job, host, SUM(json_extract(part.value, '$.end') - json_extract(part.value, '$.start')), 0
FROM attempts, json_each(attempts.accepted) AS part
GROUP BY job, host;
