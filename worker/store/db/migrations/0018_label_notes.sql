-- What the labeller wrote. It can quote the judged text, so it expires as a reason does.
ALTER TABLE labels ADD COLUMN note TEXT;
ALTER TABLE labels ADD COLUMN noted_at DOUBLE PRECISION;

CREATE INDEX labels_with_notes ON labels (noted_at) WHERE note IS NOT NULL;

-- The labelling page that has the lease. Only it can renew the lease or end it early.
ALTER TABLE picks ADD COLUMN holder TEXT;

-- The questions whose labels were tuned on and then undone. A new label on one is not blind.
CREATE TABLE opened_questions (
    metric TEXT NOT NULL,
    question BIGINT NOT NULL,  -- a hash
    PRIMARY KEY (metric, question)
);
