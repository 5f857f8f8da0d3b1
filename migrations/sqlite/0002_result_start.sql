-- The results of one call share a blob, and this is where an attempt's start.
ALTER TABLE attempts ADD COLUMN result_start BIGINT NOT NULL DEFAULT 0;
