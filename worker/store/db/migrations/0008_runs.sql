-- One `score`, one side of `compare`, or one `Venire.score`.
CREATE TABLE runs (
    number BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT,
    source TEXT NOT NULL,
    trial SMALLINT NOT NULL,
    removed SMALLINT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION,
    first_row TEXT NOT NULL,  -- a hash, by which a rerun finds this run
    -- JSON:
    counts TEXT NOT NULL,
    files TEXT NOT NULL,
    reruns TEXT NOT NULL
);

CREATE INDEX runs_by_first_row ON runs (first_row);

-- One evaluator's part of a run.
CREATE TABLE samples (
    run BIGINT NOT NULL,
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    metric TEXT NOT NULL,
    kind TEXT NOT NULL,
    rate DOUBLE PRECISION NOT NULL,
    eligible BIGINT NOT NULL,
    sampled BIGINT NOT NULL,
    done BIGINT NOT NULL,
    covers DOUBLE PRECISION NOT NULL,
    streamed SMALLINT NOT NULL,
    complete SMALLINT NOT NULL,
    settled SMALLINT NOT NULL,
    pooled SMALLINT NOT NULL,
    replaced_by BIGINT,
    -- Where to look for its outcomes, in place of an index on their run.
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    -- JSON:
    skipped TEXT NOT NULL,
    counted_earlier TEXT NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (run, evaluator)
);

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

ALTER TABLE outcomes RENAME TO outcomes_before_runs;

CREATE TABLE outcomes (
    seq BIGINT PRIMARY KEY,  -- rises in commit order; a replaced outcome gets a new one
    judged_at DOUBLE PRECISION NOT NULL,
    run BIGINT NOT NULL,  -- 0 for the stream
    request BIGINT,  -- shared by the copies of one real request; null if external
    standing SMALLINT NOT NULL,  -- 1 if pooled figures count it; 2 if they do once `open_run` covers it
    open_run BIGINT,  -- an unsettled run, on whose progress its weight depends
    announced SMALLINT NOT NULL,  -- 0 in a trial, or where it repeats an earlier outcome
    sampled_p DOUBLE PRECISION NOT NULL,  -- its own chance; `inclusion_p` is that of any copy
    draw DOUBLE PRECISION,
    position BIGINT,  -- in its run's input
    prompt_hash BIGINT NOT NULL,  -- 0 where the prompt is not known, as before there were runs
    question_hash BIGINT,  -- of the user's turns, if there are others; `compare` pairs runs on it
    claimed_by BIGINT,  -- the run that found the prompt of such a row
    answer_hash BIGINT,  -- only beside a response id or a span id
    response_id TEXT,
    cluster TEXT,  -- rows that share it are one case, for intervals
    session_id TEXT,  -- that a call or a trace was part of
    req_id TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    metric TEXT NOT NULL,
    source TEXT NOT NULL,
    status TEXT NOT NULL,
    cause TEXT,
    passed SMALLINT,
    value DOUBLE PRECISION,
    winner TEXT,
    score INTEGER,
    margin DOUBLE PRECISION,
    basis TEXT NOT NULL,
    cost BIGINT,
    inclusion_p DOUBLE PRECISION NOT NULL,
    ts DOUBLE PRECISION NOT NULL,
    model TEXT,
    judge_model TEXT,
    case_id TEXT,
    tags TEXT,
    flags TEXT,
    stage TEXT,
    length INTEGER,
    trace_id TEXT,
    span_id TEXT,
    votes TEXT,
    -- These can quote the judged text, so they expire.
    reason TEXT,
    vote_reasons TEXT,
    facets TEXT  -- JSON: the tools that were called, and short, redacted metadata values
);

-- Outcomes that agree in id, text, model and tags are of one request, which the first one numbers.
CREATE TABLE later_copies (copy BIGINT PRIMARY KEY, first BIGINT NOT NULL);

INSERT INTO later_copies
SELECT seq, first FROM (
    SELECT seq, MIN(seq) OVER (PARTITION BY req_id, content_hash, model, tags) AS first
    FROM outcomes_before_runs
    WHERE req_id IN (SELECT req_id FROM outcomes_before_runs GROUP BY req_id HAVING COUNT(*) > 1)
) AS copies WHERE seq > first ORDER BY seq;

INSERT INTO outcomes (
    seq, judged_at, request, run, standing, announced, sampled_p, prompt_hash, cluster,
    req_id, content_hash, evaluator, eval_ver, metric, source, status, cause, passed, value, winner,
    score, margin, basis, cost, inclusion_p, ts, model, judge_model, case_id, tags, flags, stage,
    length, trace_id, span_id, votes, reason, vote_reasons
)
SELECT seq, judged_at, CASE WHEN source = 'venire' THEN -COALESCE(first, seq) END,
    0, 1, 1, inclusion_p, 0, case_id,
    req_id, content_hash, evaluator, eval_ver, metric, source, status, cause, passed, value, winner,
    score, margin, basis, cost, inclusion_p, ts, model, judge_model, case_id, tags, flags, stage,
    length, trace_id, span_id, votes, reason, vote_reasons
FROM outcomes_before_runs LEFT JOIN later_copies ON copy = seq ORDER BY seq;

DROP TABLE later_copies;
DROP TABLE outcomes_before_runs;

CREATE INDEX outcomes_by_text ON outcomes (req_id, prompt_hash, content_hash, seq);
CREATE INDEX outcomes_by_request ON outcomes (request, seq);
CREATE INDEX outcomes_by_open_run ON outcomes (open_run) WHERE open_run IS NOT NULL;
CREATE INDEX outcomes_by_span ON outcomes (span_id, answer_hash) WHERE span_id IS NOT NULL;
CREATE INDEX outcomes_by_trace ON outcomes (trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX outcomes_by_session ON outcomes (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX outcomes_by_response ON outcomes (response_id, answer_hash)
    WHERE response_id IS NOT NULL;
CREATE INDEX outcomes_by_cluster ON outcomes (evaluator, eval_ver, cluster, model)
    WHERE cluster IS NOT NULL AND standing > 0;
CREATE INDEX outcomes_by_age ON outcomes (judged_at);
CREATE INDEX outcome_reasons_by_age ON outcomes (judged_at)
    WHERE reason IS NOT NULL OR vote_reasons IS NOT NULL;
CREATE INDEX outcome_facets_by_age ON outcomes (judged_at) WHERE facets IS NOT NULL;
-- For the pages, which list the latest requests first. The version is written as an expression so
-- that no other query picks this index: those are faster by `seq`.
CREATE INDEX outcomes_by_time ON outcomes ((eval_ver || ''), ts, (COALESCE(position, 0)), seq);

INSERT INTO counters
SELECT 'unknown_prompts', 1 WHERE EXISTS (SELECT 1 FROM outcomes WHERE source = 'venire');
