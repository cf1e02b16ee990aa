-- For the pages, which list the latest requests first. The version is written as an expression so
-- that no other query picks this index: those are faster by `seq`.
CREATE INDEX outcomes_by_time ON outcomes ((eval_ver || ''), ts, (COALESCE(position, 0)), seq);
