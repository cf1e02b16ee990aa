-- How far the daemon has polled each source.
CREATE TABLE source_positions (
    source TEXT PRIMARY KEY,
    position TEXT NOT NULL  -- JSON
);

-- Hashes of what a source has given. Polls overlap, and nothing may be taken twice.
CREATE TABLE source_seen (
    hash BIGINT PRIMARY KEY,
    source TEXT NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL
);

CREATE INDEX source_seen_by_age ON source_seen (source, seen_at);

-- Each score that a sink has been sent, or is to be sent.
CREATE TABLE sink_scores (
    sink TEXT NOT NULL,
    score_id TEXT NOT NULL,  -- a hash of the evaluator, and of the span, trace or session
    ts DOUBLE PRECISION NOT NULL,  -- of its first verdict's request; a replacement keeps it
    seq BIGINT NOT NULL,  -- the latest outcome
    digest BIGINT NOT NULL,  -- of what that says
    staged_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION,  -- null once delivered
    PRIMARY KEY (sink, score_id)
);

CREATE INDEX sink_scores_due ON sink_scores (sink, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sink_scores_by_age ON sink_scores (sink, staged_at) WHERE due_at IS NULL;
