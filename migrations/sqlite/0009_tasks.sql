-- Whether a job's blocks are tasks, and whether more may be added.
ALTER TABLE jobs ADD COLUMN has_tasks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN is_open BIGINT NOT NULL DEFAULT 0;
-- How many of its tasks have failed with no retry left.
ALTER TABLE jobs ADD COLUMN failed_tasks BIGINT NOT NULL DEFAULT 0;
-- The size of its items, and of the results that are in its attempts' rows.
ALTER TABLE jobs ADD COLUMN task_bytes BIGINT NOT NULL DEFAULT 0;

-- The items of the tasks from `first_position` on, as lines of JSON.
CREATE TABLE task_items (
    job BIGINT NOT NULL REFERENCES jobs (id),
    first_position BIGINT NOT NULL,
    -- The size of the longest line.
    largest BIGINT NOT NULL,
    lines BLOB NOT NULL,
    PRIMARY KEY (job, first_position)
);

-- Each failed run of a task. The final one is the task's accepted result.
CREATE TABLE task_failures (
    job BIGINT NOT NULL REFERENCES jobs (id),
    task BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    host BIGINT NOT NULL,
    is_final BIGINT NOT NULL,
    PRIMARY KEY (job, task, attempt)
);

-- For a task that must not run twice unasked: the lease under which it was started, after so many failures.
CREATE TABLE task_starts (
    job BIGINT NOT NULL REFERENCES jobs (id),
    task BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    lease BIGINT NOT NULL,
    PRIMARY KEY (job, task, failures)
);

-- The tasks that gave another result when they were checked.
CREATE TABLE task_mismatches (
    job BIGINT NOT NULL REFERENCES jobs (id),
    task BIGINT NOT NULL,
    PRIMARY KEY (job, task)
);
