-- What each version of a judge was asked, as JSON.
CREATE TABLE versions (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    description TEXT NOT NULL,
    PRIMARY KEY (evaluator, eval_ver)
);

-- The latest result of `failures --themes`. It derives from reasons, so it expires as they do.
CREATE TABLE themes (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    run BIGINT NOT NULL,  -- 0 for the pooled traffic
    found_at DOUBLE PRECISION NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    themes TEXT NOT NULL,  -- JSON. Its examples are ids, with no text
    PRIMARY KEY (evaluator, eval_ver, run)
);
