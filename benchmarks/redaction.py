"""Redaction beside Presidio's pattern recognisers: what each stops, and its CPU time.

    python benchmarks/redaction.py personal_data.jsonl

Each row has `text`, and `spans` of `kind` and `value`, with Presidio's names for the kinds. Needs
presidio-analyzer, but none of its language models.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from presidio_analyzer import predefined_recognizers as presidio

from venire.redaction import Redaction
from venire.redaction.redactor import Redactor

RECOGNISERS = {
    "CREDIT_CARD": presidio.CreditCardRecognizer(),
    "EMAIL_ADDRESS": presidio.EmailRecognizer(),
    "IBAN_CODE": presidio.IbanRecognizer(),
    "IP_ADDRESS": presidio.IpRecognizer(),
    "PHONE_NUMBER": presidio.PhoneRecognizer(),
    "US_SSN": presidio.UsSsnRecognizer(),
}
ROUNDS = 5


def keep_presidio_offline():
    """Its e-mail recogniser would fetch the list of public suffixes. This uses the bundled one."""
    import tldextract

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)


def with_presidio(text):
    found = [it for kind, each in RECOGNISERS.items() for it in each.analyze(text, [kind], None)]
    for it in found:
        if it.score >= 0.3:
            text = text[: it.start] + "*" * (it.end - it.start) + text[it.end :]
    return text


def main(path):
    keep_presidio_offline()
    rows = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
    tools = {"Venire": Redactor(Redaction(), b"key").text, "Presidio": with_presidio}
    seconds = {name: [] for name in tools}
    outputs = {}
    for _ in range(ROUNDS):
        for name, redact in tools.items():
            start = time.process_time()
            outputs[name] = [redact(row["text"]) for row in rows]
            seconds[name].append(time.process_time() - start)
    megabytes = sum(len(row["text"].encode()) for row in rows) / 1e6
    for name, texts in outputs.items():
        values, clean = Counter(), Counter()
        for row, text in zip(rows, texts, strict=True):
            personal = [it["value"] for it in row["spans"] if it["kind"] in RECOGNISERS]
            values.update(value not in text for value in personal)
            clean.update([] if personal else [text != row["text"]])
        print(
            f"{name:9} stops {values[True]} of {values.total()} values, "
            f"touches {clean[True]} of {clean.total()} clean rows, "
            f"{megabytes / min(seconds[name]):.1f} MB a CPU second"
        )
    print(f"Venire is {min(seconds['Presidio']) / min(seconds['Venire']):.0f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1])
