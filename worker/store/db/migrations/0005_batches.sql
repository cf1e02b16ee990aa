-- A batch is also an owner that never expires, and claims the votes that it is buying.
CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    evaluator TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    endpoint_env TEXT,
    account TEXT NOT NULL,  -- tells whether the key and the endpoint are still the same
    instructions TEXT NOT NULL,  -- their digest
    output_limit INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    held BIGINT NOT NULL,
    sender TEXT,  -- the process that is submitting it
    state TEXT NOT NULL,
    sent_at DOUBLE PRECISION NOT NULL,
    sent_by DOUBLE PRECISION NOT NULL,  -- the sender gives the request up by then
    remote_id TEXT
);

CREATE TABLE batch_calls (
    batch TEXT NOT NULL,
    vote_key BYTEA NOT NULL,
    worst BIGINT NOT NULL,
    content_hash TEXT NOT NULL,
    PRIMARY KEY (batch, vote_key)
);

-- What a vote cost, until an outcome shows it.
CREATE TABLE batch_costs (
    vote_key BYTEA PRIMARY KEY,
    cost BIGINT NOT NULL,
    paid_at DOUBLE PRECISION NOT NULL
);
