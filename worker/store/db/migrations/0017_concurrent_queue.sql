-- Processes add to the queue side by side, so the table itself must turn a repeat away.
-- PostgreSQL: CREATE UNIQUE INDEX queue_once ON queue (req_id, content_hash, metadata, evaluator);
-- PostgreSQL: DROP INDEX queue_by_request;

-- A counter's row would stay locked until the commit.
-- PostgreSQL: CREATE SEQUENCE queue_numbers;
-- PostgreSQL: SELECT setval('queue_numbers', value + 1, false) FROM counters WHERE name = 'queue';
