-- A running job's lanes are written again every few seconds, and results would wait while they were compressed.
ALTER TABLE lanes ALTER COLUMN lane SET STORAGE EXTERNAL;
