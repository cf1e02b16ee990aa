-- Sums over outcomes that are alike, by hour, by day, and by day with their tags.
-- A key cannot be null, so a missing text is '' and a missing number is -1.
CREATE TABLE tallies (
    grain TEXT NOT NULL,
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    start BIGINT NOT NULL,
    metric TEXT NOT NULL,
    outside SMALLINT NOT NULL,
    model TEXT NOT NULL,
    tags TEXT NOT NULL,
    status TEXT NOT NULL,
    cause TEXT NOT NULL,
    passed SMALLINT NOT NULL,
    tenth SMALLINT NOT NULL,
    winner TEXT NOT NULL,
    basis TEXT NOT NULL,
    flipped SMALLINT NOT NULL,
    n BIGINT NOT NULL,
    w DOUBLE PRECISION NOT NULL,
    ww DOUBLE PRECISION NOT NULL,
    wv DOUBLE PRECISION NOT NULL,
    wwv DOUBLE PRECISION NOT NULL,
    wwvv DOUBLE PRECISION NOT NULL,
    ws DOUBLE PRECISION NOT NULL,
    -- Where to look for these outcomes, in place of an index on their time.
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    PRIMARY KEY (
        grain, evaluator, eval_ver, start, metric, outside, model, tags,
        status, cause, passed, tenth, winner, basis, flipped
    )
);

CREATE INDEX tallies_emptied ON tallies (n) WHERE n = 0;

-- One row: the tallies hold every outcome up to this one.
CREATE TABLE tallied (seq BIGINT NOT NULL);

INSERT INTO tallied VALUES (0);

CREATE INDEX outcomes_by_case
ON outcomes (evaluator, eval_ver, case_id, model, ts, passed, inclusion_p)
WHERE case_id IS NOT NULL;

-- The latest fit of each judge version, for each model whose answers it judged.
CREATE TABLE calibrations (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    model TEXT NOT NULL,
    fit TEXT NOT NULL,
    PRIMARY KEY (evaluator, eval_ver, model)
);
