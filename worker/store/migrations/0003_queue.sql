CREATE TABLE duties (
    name TEXT PRIMARY KEY,
    owner TEXT NOT NULL,  -- empty while nobody is at it
    ended_at DOUBLE PRECISION NOT NULL
);
