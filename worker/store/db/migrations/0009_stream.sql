-- What became of the rows that the daemon read, by the hour of their own time.
CREATE TABLE stream_counts (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    start BIGINT NOT NULL,
    bucket TEXT NOT NULL,
    n BIGINT NOT NULL,
    first_ts DOUBLE PRECISION NOT NULL,
    last_ts DOUBLE PRECISION NOT NULL,
    counted_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (evaluator, eval_ver, start, bucket)
);

-- The requests of the full sample whose chance was under 1. A stratum is an hour and a band of
-- chances; it has a row for each model, and its paced requests count again under each of their tags.
CREATE TABLE strata (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    tag TEXT NOT NULL,  -- '' for all
    start BIGINT NOT NULL,
    band BIGINT NOT NULL,
    model TEXT NOT NULL,
    n BIGINT NOT NULL,
    paced BIGINT NOT NULL,  -- whose chance was under `sample_rate`
    taken BIGINT NOT NULL,
    eligible DOUBLE PRECISION NOT NULL,  -- the sum of 1 / sample_rate
    thinned DOUBLE PRECISION NOT NULL,  -- the same, over those not taken
    w DOUBLE PRECISION NOT NULL,  -- the sum of 1 / inclusion_p, over those taken
    first_ts DOUBLE PRECISION NOT NULL,
    last_ts DOUBLE PRECISION NOT NULL,
    counted_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (evaluator, eval_ver, tag, start, band, model)
);

-- The latest requests that came during pacing, taken or not, and what each adds to `strata`.
CREATE TABLE paced (
    number BIGINT PRIMARY KEY,
    request BIGINT NOT NULL,  -- as in `outcomes`
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    is_counted SMALLINT NOT NULL,  -- 0 while an outcome of the full sample stands for it
    ts DOUBLE PRECISION NOT NULL,
    model TEXT NOT NULL,
    tags TEXT NOT NULL,
    sample_rate DOUBLE PRECISION NOT NULL,
    chance DOUBLE PRECISION NOT NULL,
    taken SMALLINT NOT NULL,
    counted_at DOUBLE PRECISION NOT NULL,
    UNIQUE (request, evaluator, eval_ver)
);

CREATE INDEX paced_strata ON strata (evaluator, eval_ver, start) WHERE paced > 0;
CREATE INDEX strata_by_age ON strata (counted_at);
CREATE INDEX stream_counts_by_age ON stream_counts (counted_at);

-- So that a report can tell which of the waiting requests it lacks.
ALTER TABLE queue ADD COLUMN ts DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN model TEXT NOT NULL DEFAULT '';
ALTER TABLE queue ADD COLUMN tags TEXT NOT NULL DEFAULT '';

UPDATE queue SET ts = COALESCE(
    (SELECT accepted_at FROM queued_records WHERE queued_records.seq = queue.seq), 0
);

-- Processes add to the queue side by side, so the table itself must turn a repeat away.
-- PostgreSQL: CREATE UNIQUE INDEX queue_once ON queue (req_id, content_hash, metadata, evaluator);
-- PostgreSQL: DROP INDEX queue_by_request;

-- A counter's row would stay locked until the commit.
-- PostgreSQL: CREATE SEQUENCE queue_numbers;
-- PostgreSQL: SELECT setval('queue_numbers', value + 1, false) FROM counters WHERE name = 'queue';

-- No stratum counts the outcomes up to here, so no rollup by band holds them.
INSERT INTO counters SELECT 'before_strata', seq FROM outcomes ORDER BY seq DESC LIMIT 1;

-- The traces and sessions that the daemon is still gathering, or has lately judged.
CREATE TABLE open_units (
    unit_key TEXT PRIMARY KEY,  -- the kind of unit, and a hash of its id
    unit TEXT NOT NULL,
    session_key TEXT,  -- of a trace's session
    opened_at DOUBLE PRECISION NOT NULL,
    touched_at DOUBLE PRECISION NOT NULL,
    quiet DOUBLE PRECISION NOT NULL,  -- seconds without a new part after which it is complete
    due_at DOUBLE PRECISION NOT NULL,  -- to be closed or, with no new part, deleted
    parts INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    lost TEXT,  -- why it lacks text
    closed_parts INTEGER NOT NULL DEFAULT 0,
    judged_steps INTEGER NOT NULL DEFAULT 0,
    claim TEXT,
    claimed_until DOUBLE PRECISION NOT NULL DEFAULT 0
);
CREATE INDEX open_units_due ON open_units (unit, due_at);
CREATE INDEX open_units_sessions ON open_units (session_key) WHERE session_key IS NOT NULL;

-- What one body brought of one unit.
CREATE TABLE unit_parts (
    unit_key TEXT NOT NULL,
    digest TEXT NOT NULL,
    place INTEGER NOT NULL,
    ids TEXT NOT NULL,  -- a JSON list of the ids by which a purge finds it
    content BYTEA NOT NULL,
    PRIMARY KEY (unit_key, digest)
);

DROP TABLE duties;
