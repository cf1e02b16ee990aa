"""A Venire sidecar that scores whether a response follows from its context or reference.

python entailment.py [--port 8800] [--model facebook/bart-large-mnli]
"""

import argparse
import re
from threading import Lock

import torch
import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

WINDOW_TOKENS = 512
OVERLAP_TOKENS = 64
MOST_CLAIM_TOKENS = 256
MOST_COMPARISONS = 200
SENTENCE_END = re.compile(r"(?<=[a-z0-9)\"']{2}[.!?])(?<!Mrs\.)\s+(?=[A-Z])|\n+")


class Message(BaseModel):
    role: str
    content: str


class Request(BaseModel):
    method: str
    response: str = ""
    context: str = ""
    references: list[str] = []
    messages: list[Message] = []

    def said_by(self, role: str) -> list[str]:
        return [message.content for message in self.messages if message.role == role]


class Entailment:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name).eval()
        labels = {label.lower(): index for label, index in self.model.config.label2id.items()}
        self.entailed = labels["entailment"]

    def support(self, sources: list[str], claims: list[str]) -> list[float]:
        """For each claim, the probability that some part of some source entails it."""
        if any(len(self.tokenizer.tokenize(claim)) > MOST_CLAIM_TOKENS for claim in claims):
            raise HTTPException(413, "One claim is too long for the model.")
        windows = [self._windows(sources, claim) for claim in claims[: MOST_COMPARISONS + 1]]
        if sum(map(len, windows)) > MOST_COMPARISONS:
            raise HTTPException(413, "The record has too many claims for so long a source.")
        return [max(map(self._probability, each)) for each in windows]

    def _windows(self, sources: list[str], claim: str) -> list[list[int]]:
        """A long source is read in overlapping parts, so that none of it is dropped."""
        return self.tokenizer(
            sources,
            [claim] * len(sources),
            truncation="only_first",
            max_length=WINDOW_TOKENS,
            stride=OVERLAP_TOKENS,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )["input_ids"]

    @torch.inference_mode()
    def _probability(self, tokens: list[int]) -> float:
        return float(self.model(torch.tensor([tokens])).logits.softmax(-1)[0, self.entailed])


def build_app(model: Entailment) -> FastAPI:
    app = FastAPI(openapi_url=None)
    one_at_a_time = Lock()

    def against_reference(request: Request) -> dict[str, object]:
        # "Paris" alone states nothing, so each side is read after the question.
        question = "".join(request.said_by("user")[-1:])
        answers = [f"{question} The answer is {text}" for text in request.references]
        scores = model.support([f"{question} The answer is {request.response}"], answers)
        return {"score": max(scores), "reason": "How far the response entails a reference."}

    def against_context(request: Request) -> dict[str, object]:
        sources = list(filter(str.strip, [request.context, *request.said_by("tool_result")]))
        if not sources:
            raise HTTPException(422, "The record has no context, tool result or reference.")
        claims = list(filter(str.strip, SENTENCE_END.split(request.response)))
        score, claim = min(zip(model.support(sources, claims), claims, strict=True))
        return {"score": score, "reason": f"The least supported sentence: {claim}"}

    @app.post("/")
    def score(request: Request) -> dict[str, object]:
        if request.method not in ("score", "reference", "pointwise-bool"):
            raise HTTPException(501, "An entailment model gives neither levels nor a winner.")
        if not request.response.strip():
            return {"score": 0, "reason": "The response is empty."}
        by_reference = request.method == "reference" or (request.references and not request.context)
        with one_at_a_time:
            return (against_reference if by_reference else against_context)(request)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8800)
    parser.add_argument("--model", default="facebook/bart-large-mnli")
    arguments = parser.parse_args()
    uvicorn.run(build_app(Entailment(arguments.model)), host="127.0.0.1", port=arguments.port)
