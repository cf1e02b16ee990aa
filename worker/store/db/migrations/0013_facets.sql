-- JSON: the tools that were called, and short, redacted metadata values. It expires as reasons do.
ALTER TABLE outcomes ADD COLUMN facets TEXT;
CREATE INDEX outcome_facets_by_age ON outcomes (judged_at) WHERE facets IS NOT NULL;
