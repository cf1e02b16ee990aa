-- Browsers that are signed in. A digest is of no use without both the cookie and the token.
CREATE TABLE sessions (
    digest TEXT PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL
);
