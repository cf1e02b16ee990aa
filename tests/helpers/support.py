"""What tests of the whole pipeline share."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from venire.budget import to_usd
from venire.config import parse_config
from venire.judges import Record
from venire.pipeline import Options, Pipeline
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.scoring import score
from venire.sources.raw_rows import RawRows
from venire.store import Store
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.outcomes import all_outcomes

JUDGE = "judge-task-completion"
KEY = "sk-test-0123456789abcdef"
PANEL = ("claude-haiku-4-5", "gpt-6-luna", "gemini-3.5-flash-lite")


def seat(model="claude-haiku-4-5", **more):
    """Priced as the mock prices any model, and aimed only where JUDGE_URL points."""
    price = {"input_per_mtok": 1, "output_per_mtok": 5}
    names = {"api_key_env": "JUDGE_KEY", "endpoint_env": "JUDGE_URL"}
    return {"model": model, **names, "price": price, **more}


def judge(cap=5, rate=1, id=JUDGE, **more):
    block = {"external": "allow", **seat(**more)}
    return {"id": id, "sample_rate": rate, "max_usd_per_day": cap, "judge": block}


def panel(cap=5, rate=1, models=PANEL, **more):
    members = [seat(model) if isinstance(model, str) else model for model in models]
    block = {"external": "allow", "method": "panel", "panel": {"members": members, **more}}
    return {"id": JUDGE, "sample_rate": rate, "max_usd_per_day": cap, "judge": block}


def settings(*evaluators, **evals):
    return {"evals": {"evaluators": list(evaluators or [judge()]), **evals}}


def environment(url="http://127.0.0.1:9"):
    return {"JUDGE_KEY": KEY, "JUDGE_URL": url}


def rows(count, start=0, padding=0):
    return [
        {"id": f"r{n}", "prompt": f"Question <{n}>", "response": f"Answer {n}" + " word" * padding}
        for n in range(start, start + count)
    ]


def write_log(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@dataclass
class Project:
    """A folder with a store, scored in this process or by the command."""

    folder: Path
    postgres: object = None  # set by the `location` fixture

    @property
    def store(self):
        return self.postgres or self.folder / ".venire" / "venire.db"

    def complete(self, config=None):
        block = {"store": {"external": "allow", "url_env": "STORE_URL"}} if self.postgres else {}
        return {**(config or settings()), **block}

    def plan(self, config=None):
        return parse_config(self.complete(config), base_dir=self.folder, environ=environment()).plan

    async def score(self, provider, records, config=None, batch=False, **options):
        options.setdefault("clock", provider.clock)
        options = Options(transport=provider.transport(), environ=environment(), **options)
        plan = self.plan(config)
        run = RunOptions(raw=RawRows())
        hashed = (row for _, row in run.raw.hashed(("", row) for row in records))
        items = run.raw.counted(Record(**r) if isinstance(r, dict) else r for r in hashed)

        async def watch(scoring):
            self.scoring = scoring

        def export(outcomes):
            self.last_outcomes = list(outcomes)

        with Store(plan.store, options.clock) as store:
            pipeline = Pipeline(plan, store, options)
            return await score(pipeline, items, run=run, batch=batch, export=export, watch=watch)

    def configure(self, config=None):
        (self.folder / "venire.yaml").write_text(yaml.safe_dump(self.complete(config)))

    def log(self, records, name="log.jsonl"):
        return write_log(self.folder / name, records)

    def start(self, *arguments, url="http://127.0.0.1:9", env=None, impatient=False, **popen):
        program = (
            ["-P", Path(__file__).with_name("impatient.py")] if impatient else ["-m", "venire"]
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        return subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **environment(url), **(env or {})},
            encoding="utf-8",
            **pipes | popen,
        )

    def run(self, *arguments, input=None, **more):
        with self.start(*arguments, **more) as process:
            out, err = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def outcomes(self, *where):
        with Store(self.store) as store:
            return list(all_outcomes(store, *where))

    def spend(self, clock=None):
        with Store(self.store, clock) as store, store.reading() as db:
            return spend_by_day(db, "0", "9")

    def used_usd(self, clock=None):
        return to_usd(sum(day.used + day.held + day.batched for day in self.spend(clock)))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
