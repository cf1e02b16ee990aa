-- The ids under which a call came again in one run. That second log has no outcome to hold them.
CREATE TABLE other_names (
    request BIGINT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
);

CREATE INDEX other_names_by_name ON other_names (name);

-- Calls that a run read but did not sample, and that have an outcome under another draw.
CREATE TABLE unsampled (
    request BIGINT NOT NULL,
    evaluator TEXT NOT NULL,
    run BIGINT NOT NULL,
    draw DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (request, evaluator, run)
);

CREATE INDEX unsampled_by_run ON unsampled (run);
