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
