-- Which process of a fleet is sending to a destination, or how long all of them leave it alone.
CREATE TABLE turns (
    destination TEXT PRIMARY KEY,
    owner TEXT,
    expires DOUBLE PRECISION NOT NULL,
    failures INTEGER NOT NULL
);

-- One row for each episode. It goes once the episode is over and the webhook has heard of it.
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    subject TEXT UNIQUE,  -- null once the episode is over
    began_at DOUBLE PRECISION NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL,
    tried_at DOUBLE PRECISION NOT NULL,
    notice TEXT  -- null once delivered
);

-- An evaluation event may know its request only by the span.
CREATE INDEX outcomes_by_span ON outcomes (span_id) WHERE span_id IS NOT NULL;
