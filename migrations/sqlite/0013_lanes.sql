-- This format changes only how Postgres stores a column.
SELECT 1;
