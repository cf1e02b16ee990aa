CREATE TABLE promotions (
    evaluator TEXT NOT NULL,
    eval_ver TEXT NOT NULL,
    judge_model TEXT,
    model TEXT
);
