-- The site that a link puts its hosts in, and a host's own.
ALTER TABLE secrets ADD COLUMN site TEXT;
ALTER TABLE hosts ADD COLUMN site TEXT;
-- The millijoules that a host has drawn for the grid, by how they are known.
ALTER TABLE hosts ADD COLUMN measured BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN declared BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN estimated BIGINT NOT NULL DEFAULT 0;

-- When its deadline falls; and what was drawn for it, as JSON, once it has ended.
ALTER TABLE jobs ADD COLUMN due_ms BIGINT;
ALTER TABLE jobs ADD COLUMN energy TEXT;

-- The millijoules of the five seconds from a time, and the budget and the cap in milliwatts.
CREATE TABLE power (
    start_ms BIGINT PRIMARY KEY,
    measured BIGINT NOT NULL,
    declared BIGINT NOT NULL,
    estimated BIGINT NOT NULL,
    budget BIGINT,
    cap BIGINT
);
