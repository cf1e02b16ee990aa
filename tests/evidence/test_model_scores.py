import json

import pytest

from venire.evidence.labels.importing import read_label_rows
from venire.sources import Unreadable

MODEL, UNSURE, PERSON = "a model's or a program's score", "set `source` to human", None
LANGFUSE = {"dataType": "BOOLEAN", "value": 1}
PROMPTFOO = {"testIdx": 0, "success": True, "score": 1, "verdict": 1}


def assessment(source):
    return {"source": {"source_type": source}, "feedback": {"value": True}}


ASSESSED = {"assessments": [assessment("LLM_JUDGE"), assessment("HUMAN")]}
RATED = {"gradingResult": {"componentResults": [{"pass": 1, "assertion": {"type": "human"}}]}}


@pytest.mark.parametrize(
    ("row", "path", "why"),
    [
        (LANGFUSE | {"source": "EVAL"}, "value", MODEL),
        (LANGFUSE | {"source": "API"}, "value", UNSURE),
        (LANGFUSE | {"source": "ANNOTATION"}, "value", PERSON),
        (LANGFUSE | {"source": "human"}, "value", PERSON),
        ({"scores": [LANGFUSE | {"source": "EVAL"}]}, "scores.0.value", MODEL),
        ({"score": 1, "feedback_source": {"type": "model"}}, "score", MODEL),
        ({"score": 1, "feedback_source": "{'type': 'auto_eval'}"}, "score", MODEL),
        ({"score": 1, "feedback_source.type": "api"}, "score", UNSURE),
        ({"score": 1, "feedback_source.type": "api", "source": "human"}, "score", PERSON),
        ({"score": 1, "feedback_source": {"type": "app"}}, "score", PERSON),
        ({"feedback_stats": {"right": {"avg": 1}}}, "feedback_stats.right.avg", UNSURE),
        ({"feedback.right": 1, "execution_time": 2}, "feedback.right", UNSURE),
        ({"result.label": "pass", "annotator_kind": "LLM", "source": "APP"}, "result.label", MODEL),
        ({"label": "pass", "annotator_kind": "CODE"}, "label", MODEL),
        ({"label": "pass", "annotator_kind": "HUMAN", "source": "API"}, "label", PERSON),
        ({"eval.right.label": "pass"}, "eval.right.label", UNSURE),
        (assessment("LLM_JUDGE"), "feedback.value", MODEL),
        (ASSESSED, "assessments.0.feedback.value", MODEL),
        (ASSESSED, "assessments.1.feedback.value", PERSON),
        ({"correctness/value": "yes"}, "correctness/value", UNSURE),
        (PROMPTFOO, "success", MODEL),
        (PROMPTFOO, "verdict", PERSON),
        (RATED, "gradingResult.componentResults.0.pass", PERSON),
        ({"metricsData": [{"success": True}]}, "metricsData.0.success", MODEL),
        ({"epoch": 1, "scores": {"qa": {"value": 1}}}, "scores.qa.value", MODEL),
        ({"score": 1, "source": "eval"}, "score", PERSON),
    ],
)
def test_only_a_persons_score_is_a_label(tmp_path, row, path, why):
    file = tmp_path / "scores.jsonl"
    file.write_text(json.dumps({"id": "r1"} | row))
    [read] = read_label_rows(file, {"label": path})
    if why is PERSON:
        assert read.label in ("1", "true", "pass")
    else:
        assert type(read) is Unreadable
        assert why in read.why
