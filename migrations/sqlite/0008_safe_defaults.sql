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
