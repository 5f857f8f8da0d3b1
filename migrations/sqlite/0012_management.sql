-- What a host's agent last said of itself, as JSON.
ALTER TABLE hosts ADD COLUMN agent TEXT;
-- Whether an admin has named the host. It then keeps that name when it joins again.
ALTER TABLE hosts ADD COLUMN renamed BIGINT NOT NULL DEFAULT 0;
-- Whether a join link gives each who uses it an account of their own.
ALTER TABLE secrets ADD COLUMN is_public BIGINT NOT NULL DEFAULT 0;

-- The latest findings and log of each trusted PC that an admin has asked, as JSON.
CREATE TABLE diagnoses (
    host BIGINT PRIMARY KEY REFERENCES hosts (id),
    diagnosis TEXT NOT NULL,
    answered_ms BIGINT NOT NULL
);

-- The release of the agent that is offered for each platform. `digest` is that of a blob, its program.
CREATE TABLE releases (
    platform TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    -- What is signed, and how far it has spread, both as JSON.
    signed TEXT NOT NULL,
    rollout TEXT NOT NULL
);
