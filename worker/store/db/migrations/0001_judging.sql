-- Money is in nanodollars, and times are in seconds since the epoch.

CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);

-- The last transaction of each connection, for when the answer to a commit is lost.
CREATE TABLE receipts (
    writer TEXT PRIMARY KEY,
    receipt BIGINT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE ledger (
    day TEXT NOT NULL,
    evaluator TEXT NOT NULL,
    owner TEXT NOT NULL,
    spent BIGINT NOT NULL,
    forfeited BIGINT NOT NULL,
    held BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, evaluator, owner)
);

-- A process that stops renewing its row loses its claims.
CREATE TABLE owners (
    owner TEXT PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL
);

CREATE TABLE claims (
    vote_key BYTEA PRIMARY KEY,
    owner TEXT NOT NULL
);

CREATE TABLE votes (
    vote_key BYTEA PRIMARY KEY,
    vote TEXT NOT NULL,
    reason TEXT,
    failed_at_limit INTEGER,  -- null for a valid vote
    content_hash TEXT NOT NULL,
    bought_at DOUBLE PRECISION NOT NULL
);

CREATE INDEX votes_by_age ON votes (bought_at);
CREATE INDEX vote_reasons_by_age ON votes (bought_at) WHERE reason IS NOT NULL;

CREATE TABLE outcomes (
    seq BIGINT PRIMARY KEY,  -- rises in commit order; a replaced outcome gets a new one
    judged_at DOUBLE PRECISION NOT NULL,
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    variant INTEGER NOT NULL,  -- 0, 1, ... where one id and text came with other models or tags
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    metric TEXT NOT NULL,
    source TEXT NOT NULL,
    status TEXT NOT NULL,
    cause TEXT,
    passed SMALLINT,
    value DOUBLE PRECISION,
    winner TEXT,
    score INTEGER,
    margin DOUBLE PRECISION,
    basis TEXT NOT NULL,
    cost BIGINT,
    inclusion_p DOUBLE PRECISION NOT NULL,
    ts DOUBLE PRECISION NOT NULL,
    model TEXT,
    judge_model TEXT,
    case_id TEXT,
    tags TEXT,
    flags TEXT,
    stage TEXT,
    length INTEGER,
    trace_id TEXT,
    span_id TEXT,
    votes TEXT,
    -- These two can quote the judged text, so they expire.
    reason TEXT,
    vote_reasons TEXT,
    UNIQUE (req_id, evaluator, eval_ver, content_hash, variant)
);

CREATE INDEX outcomes_by_age ON outcomes (judged_at);
CREATE INDEX outcome_reasons_by_age ON outcomes (judged_at)
    WHERE reason IS NOT NULL OR vote_reasons IS NOT NULL;

-- Filled only under `dashboard.capture`.
CREATE TABLE bodies (
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    whole SMALLINT NOT NULL,  -- both the request and the response are there
    captured_at DOUBLE PRECISION NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (req_id, content_hash)
);

CREATE INDEX bodies_by_age ON bodies (captured_at);
