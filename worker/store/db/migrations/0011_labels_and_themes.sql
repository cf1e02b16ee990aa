-- 1 if nothing but the id said which text the label is for.
ALTER TABLE labels ADD COLUMN by_id SMALLINT NOT NULL DEFAULT 0;
-- 1 once the label has been tuned on. Null if it is from before labels were split by question.
ALTER TABLE labels ADD COLUMN tuned_on SMALLINT;
-- What the labeller wrote, and when. An import keeps the later of two notes.
ALTER TABLE labels ADD COLUMN note TEXT;
ALTER TABLE labels ADD COLUMN noted_at DOUBLE PRECISION;

-- The labelling page that has the lease. Only it can renew the lease or end it early.
ALTER TABLE picks ADD COLUMN holder TEXT;

-- The questions whose labels were tuned on and then undone. A new label on one is not blind.
CREATE TABLE opened_questions (
    metric TEXT NOT NULL,
    question BIGINT NOT NULL,  -- a hash
    PRIMARY KEY (metric, question)
);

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
