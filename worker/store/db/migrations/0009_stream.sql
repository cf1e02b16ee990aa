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

-- No stratum counts the outcomes up to here, so no rollup by band holds them.
INSERT INTO counters SELECT 'before_strata', seq FROM outcomes ORDER BY seq DESC LIMIT 1;
