-- 1 once the label has been tuned on. Null if it is from before labels were split by question.
ALTER TABLE labels ADD COLUMN tuned_on SMALLINT;
