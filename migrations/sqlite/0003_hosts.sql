-- The release of its agent, as last seen.
ALTER TABLE hosts ADD COLUMN release TEXT;
-- The host whose data folder it began as a copy of.
ALTER TABLE hosts ADD COLUMN copy_of BIGINT REFERENCES hosts (id);
-- A host that has left keeps its row, for its attempts, but no secret.
ALTER TABLE hosts ADD COLUMN left_ms BIGINT;
-- The blocks for which its attempts are the accepted ones.
ALTER TABLE hosts ADD COLUMN blocks BIGINT NOT NULL DEFAULT 0;

UPDATE hosts SET blocks = sums.blocks
FROM (
    SELECT host, SUM(json_extract(part.value, '$.end') - json_extract(part.value, '$.start')) AS blocks
    FROM attempts, json_each(attempts.accepted) AS part
    GROUP BY host
) AS sums
WHERE sums.host = hosts.id;
