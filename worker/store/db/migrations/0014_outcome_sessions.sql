-- The session that a call or a trace was part of, for purge and for the split of labels.
ALTER TABLE outcomes ADD COLUMN session_id TEXT;

CREATE INDEX outcomes_by_session ON outcomes (session_id) WHERE session_id IS NOT NULL;
