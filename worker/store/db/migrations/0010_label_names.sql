-- 1 if nothing but the id said which text the label is for.
ALTER TABLE labels ADD COLUMN by_id SMALLINT NOT NULL DEFAULT 0;

CREATE INDEX outcomes_by_trace ON outcomes (trace_id) WHERE trace_id IS NOT NULL;
