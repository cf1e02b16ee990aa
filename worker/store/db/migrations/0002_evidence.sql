-- What people said. It holds no judged text.
CREATE TABLE labels (
    metric TEXT NOT NULL,
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,  -- empty if the label came before its request and did not say
    annotator TEXT NOT NULL,
    source TEXT NOT NULL,
    passed SMALLINT,
    winner TEXT,
    score DOUBLE PRECISION,
    value DOUBLE PRECISION,
    scale TEXT,  -- the rubric's levels when `score` was given, as 1,2,3
    revision BIGINT NOT NULL,  -- of the metric's gold set: each change to a label adds one
    first_revision BIGINT NOT NULL,
    labelled_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (metric, req_id, content_hash, annotator, source)
);

-- Rows handed out for labelling, and how likely each was to be drawn.
CREATE TABLE picks (
    metric TEXT NOT NULL,
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    strategy TEXT NOT NULL,
    pick_p DOUBLE PRECISION NOT NULL,  -- of this one draw
    pool DOUBLE PRECISION NOT NULL,  -- the rows that it was drawn from
    one_segment SMALLINT NOT NULL,
    lease_expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (metric, req_id, content_hash)
);

-- The judge versions that have been held against a metric's labels, in order.
CREATE TABLE attempts (
    metric TEXT NOT NULL,
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    PRIMARY KEY (metric, evaluator, eval_ver)
);

-- Each validation that found something new. It names no request.
CREATE TABLE validations (
    seq BIGINT PRIMARY KEY,
    validated_at DOUBLE PRECISION NOT NULL,
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    revision BIGINT NOT NULL,
    settings TEXT NOT NULL,
    result TEXT NOT NULL
);

CREATE INDEX validations_by_version ON validations (evaluator, eval_ver, seq);

CREATE TABLE promotions (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    judge_model TEXT,
    model TEXT,
    kappa_floor DOUBLE PRECISION NOT NULL DEFAULT 0.5,
    revision BIGINT NOT NULL DEFAULT 0,  -- of the gold set that earned it
    outcome_seq BIGINT NOT NULL DEFAULT 0,  -- the latest outcome in that gold set
    withdrawn SMALLINT NOT NULL DEFAULT 0
);
