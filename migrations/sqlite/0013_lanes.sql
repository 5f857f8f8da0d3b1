-- From this format on, a lane may be stored as an array of its fields. No table changes.
SELECT 1;
