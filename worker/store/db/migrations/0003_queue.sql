-- A sampled request, kept until each evaluator that sampled it has given it an outcome.
CREATE TABLE queued_records (
    seq BIGINT PRIMARY KEY,
    req_id TEXT NOT NULL,
    accepted_at DOUBLE PRECISION NOT NULL,
    record BYTEA NOT NULL
);

-- Apart from the records, so that a claim rewrites no text.
CREATE TABLE queue (
    evaluator TEXT NOT NULL,
    seq BIGINT NOT NULL,
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    metadata BIGINT NOT NULL,  -- a checksum, which tells a redelivery from news
    inclusion_p DOUBLE PRECISION NOT NULL,
    claimed_until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (evaluator, seq)
);

CREATE INDEX queue_by_request ON queue (req_id);

-- A call's log events that wait some seconds for its span, or what a span says of the call.
CREATE TABLE halves (
    kind TEXT NOT NULL,
    span TEXT NOT NULL,
    left_at DOUBLE PRECISION NOT NULL,
    record BYTEA NOT NULL,
    PRIMARY KEY (kind, span)
);

-- The evaluators that some daemon runs, or lately ran.
CREATE TABLE attended (
    evaluator TEXT PRIMARY KEY,
    metric TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    attended_at DOUBLE PRECISION NOT NULL,
    moved_at DOUBLE PRECISION NOT NULL  -- when its queue last gave an outcome, or was empty
);

-- The last day in periods of five minutes, for the pacing's forecast.
CREATE TABLE traffic (
    evaluator TEXT NOT NULL,
    period BIGINT NOT NULL,
    offered BIGINT NOT NULL,  -- what the full sample_rate would have taken
    judged BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (evaluator, period)
);

-- How far each followed file has been read. It holds hashes, and no text of the file.
CREATE TABLE bookmarks (
    file TEXT PRIMARY KEY,
    bytes BIGINT NOT NULL,
    lines BIGINT NOT NULL,
    ending TEXT NOT NULL,
    saved_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE duties (
    name TEXT PRIMARY KEY,
    owner TEXT NOT NULL,  -- empty while nobody is at it
    ended_at DOUBLE PRECISION NOT NULL
);
