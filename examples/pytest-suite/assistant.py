from pathlib import Path

from venire import Venire

HAND_OVER = "A colleague will get back to you today."

venire = Venire(Path(__file__).with_name("venire.yaml"))


def reply(question: str, draft: str) -> str:
    """A draft goes out only if the judge has passed it."""
    outcome = venire.judge_sync({"prompt": question, "response": draft})
    return draft if outcome.passed else HAND_OVER
