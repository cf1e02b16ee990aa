"""`report` against the true list of requests, after each of many random steps.

The test makes every request, so it knows which rows are the same one without Venire's rules. It
takes from Venire only which rows a sample or a kill reached. VENIRE_SEEDS=200 runs more seeds.
"""

import asyncio
import json
import os
import random
import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import pytest
from reporting import venire
from serving import in_process
from support import JUDGE, environment, judge, settings, wait_for

from venire.mock import Answer, MockProvider
from venire.store import Store
from venire.store.judging.rollups import roll_up

SEEDS = int(os.environ.get("VENIRE_SEEDS", 3))
STEPS = 16
HABITS = ("ids", "times", "dated-suite", "suite", "row-numbers", "no-ids", "canned")
WITH_TIMES, WITH_OWN_IDS = ("times", "dated-suite"), ("ids", "suite", "burst")
VERDICTS = {"Good": True, "Bad": False, "Long": None}  # the judge's reply to Long is cut off
COLUMNS = ("response", "final")
FIGURES = ("pass_rate", "interval", "bounds")


def verdict(answer):
    return VERDICTS[answer.split()[0]]


def grade(request):
    answer = re.search(r"~(.*?)~", request.text)[1]
    if verdict(answer) is None:
        return Answer(True, stop="truncated")
    return Answer(verdict(answer), answer)


@dataclass(frozen=True)
class Request:
    key: tuple  # the same for two rows only if they are one request
    fields: dict = field(compare=False)
    answers: dict = field(compare=False)  # by column

    @property
    def habit(self):
        return self.key[0]

    @property
    def row(self):
        return self.fields | {column: f"~{text}~" for column, text in self.answers.items()}


@dataclass
class Run:
    """Or some posts to the daemon, which have no `id`."""

    id: str | None
    requests: list
    column: str
    judged: set
    finished: bool = True
    trial: bool = False
    printed: dict = field(default_factory=dict)

    def replaces(self, earlier):
        rows = [it.row for it in earlier.requests]
        begins = [it.row for it in self.requests[: len(rows)]] == rows
        return bool(self.id and earlier.id) and self.finished and begins


class Application:
    """Logs its requests under its own model's name, with one habit as to ids and times."""

    def __init__(self, habit, rng):
        self.habit, self.rng = habit, rng
        self.day, self.log = 0, []

    def export(self):
        self.day += 1
        size, share = self.rng.randint(20, 40), self.rng.choice([0.05, 0.5, 0.95])
        if self.habit in ("dated-suite", "suite", "row-numbers"):
            return [self.request(n, share) for n in range(size)]
        if self.habit in ("no-ids", "canned") and self.rng.random() < 0.4:
            self.log = []  # rotated
        first = len(self.log)
        self.log += [self.request(first + n, share) for n in range(size)]
        overlaps = self.habit in ("ids", "times")
        return self.log[self.rng.randint(0, first) if overlaps else 0 :]

    def request(self, n, share):
        habit, day = self.habit, self.day
        name = n if "suite" in habit else f"{day}.{n}"
        fields = {"model": habit, "prompt": f"Question {name} of {habit}"}
        if habit not in ("times", "no-ids", "canned"):
            fields["id"] = n
        if habit in WITH_TIMES:
            fields["ts"] = 1_780_000_000 + day * 86_400 + n
        words = {it: "Good" if self.rng.random() < share else "Bad" for it in COLUMNS}
        if habit in WITH_TIMES + WITH_OWN_IDS and self.rng.random() < 0.03:
            words["response"] = "Long"
        varying = "" if set(words.values()) == {"Good"} else f" on day {day}"
        answers = {column: f"{word} {column} {name}{varying}" for column, word in words.items()}
        if habit == "times":  # with no id, only the same text is known to be the same request
            answers["final"] = answers["response"]
        if habit == "canned" and n % 2:
            fields["prompt"], answers = "Hello?", dict.fromkeys(answers, "Bad gateway error")
        return Request((habit, n) if habit == "suite" else (habit, day, n), fields, answers)


class World:
    def __init__(self, project, seed):
        self.project, self.rng = project, random.Random(seed)
        self.applications = [Application(it, self.rng) for it in self.rng.sample(HABITS, 3)]
        self.runs, self.inputs, self.labelled = [], [], set()
        self.posted = 0
        self.calls_until_held, self.go_on = None, threading.Event()
        self.provider = MockProvider(self.answer)

    def answer(self, request):
        if self.calls_until_held is not None:
            self.calls_until_held -= 1
            if self.calls_until_held < 0:
                self.go_on.wait(60)
        return grade(request)

    def ask(self, *arguments):
        done = venire(self.project, *arguments)
        assert done.stdout or not done.returncode, done.stderr
        return done

    def outcomes(self, *options):
        return list(map(json.loads, self.ask("outcomes", *options).stdout.splitlines()))

    # What people do

    def step(self):
        steps = {self.score_new: 5, self.post: 1, self.pace: 1, self.kill: 0.5, self.roll_up: 1}
        if self.inputs:
            steps |= {self.score_again: 4, self.remove: 2, self.label: 2}
        self.rng.choices(list(steps), list(steps.values()))[0]()

    def score_new(self):
        self.score(self.rng.choice(self.applications).export())

    def score_again(self):
        requests = self.rng.choice(self.inputs)
        if requests[0].habit in ("no-ids", "canned"):  # a shorter copy is only warned of
            requests = max((it for it in self.inputs if it[0] == requests[0]), key=len)
        self.score(requests)

    def write(self, requests, rate=1):
        self.project.configure(settings(judge(cap=100, rate=rate)))
        self.inputs.append(requests)
        return self.project.log([it.row for it in requests])

    def score(self, requests):
        column = self.rng.choice(["response", "response", "final"])
        # A canned answer cannot be told from its copies, so such a log is judged whole.
        ways = ["whole"] * 4 + ["trial"] + ["half", "capped"] * (requests[0].habit != "canned")
        way = self.rng.choice(ways)
        options = {"trial": ["--trial"], "capped": ["--max-usd", 0.008]}.get(way, [])
        log = self.write(requests, 0.5 if way == "half" else 1)
        print("score", requests[0].key, len(requests), column, way)
        summary = self.ask("score", log, "--json", "--map", f"response={column}", *options).json
        found = summary["evaluators"][JUDGE]
        ends = ("scored", "abstained", "failed", "refused", "left")
        assert summary["read"] == found["eligible"] == len(requests)
        assert found["sampled"] == sum(found[it] for it in ends)
        assert way == "half" or found["sampled"] == len(requests)
        run = self.record(summary["run"]["id"], requests, column)
        assert len(run.judged) == found["scored"] + found["failed"]
        run.finished, run.trial = len(run.judged) == found["sampled"], way == "trial"
        assert run.finished or way == "capped"
        run.printed = {name: found[name] for name in FIGURES}

    def kill(self):
        application = self.rng.choice([it for it in self.applications if it.habit != "canned"])
        requests = application.export()
        print("kill", requests[0].key, len(requests))
        log, before = self.write(requests), len(self.project.outcomes("TRUE"))
        self.calls_until_held = self.rng.randint(6, 12)
        self.go_on.clear()
        arguments = ("score", log, "--concurrency", 2)
        with self.project.start(*arguments, url=os.environ["JUDGE_URL"], impatient=True) as process:
            wait_for(
                lambda: (
                    process.poll() is not None
                    or (self.calls_until_held < 0 and len(self.project.outcomes("TRUE")) > before)
                )
            )
            process.kill()
        self.calls_until_held = None
        self.go_on.set()
        listed = self.ask("runs", "--json").json[-1]
        run = self.record(listed["id"], requests, "response")
        run.finished = len(run.judged) == len(requests)
        assert listed["state"] == ("finished" if run.finished else "unfinished")

    def record(self, id, requests, column):
        own = outcomes_of(requests, self.outcomes("--run", id))
        assert all(is_about(outcome, it.answers[column]) for it, outcome in own.items())
        self.runs.append(Run(id, requests, column, set(own)))
        return self.runs[-1]

    def post(self):
        application = self.rng.choice(self.applications)
        if application.habit not in ("ids", "dated-suite"):
            application = Application("canned", self.rng)
            application.day = 1000 + self.posted
        asyncio.run(self.send(application.export(), 1))

    def pace(self):
        burst = Application("burst", self.rng)
        burst.day = self.posted
        requests = [burst.request(self.posted + n, 0.05) for n in range(60)]
        asyncio.run(self.send(requests, self.rng.choice([0.001, 0.3])))

    async def send(self, requests, rate):
        print("post", requests[0].key, len(requests), rate)
        config = settings(judge(cap=100))
        async with in_process(self.project, config, MockProvider(grade)) as daemon:
            daemon.service.queues[JUDGE].offer = lambda *_: rate
            results = (await daemon.post([it.row for it in requests])).json()["results"]
            await daemon.drained()
        judged = {it for it, result in zip(requests, results, strict=True) if result["sampled"]}
        self.posted += len(requests)
        self.runs.append(Run(None, requests, "response", judged))

    def remove(self):
        if runs := [it for it in self.runs if it.id]:
            run = self.rng.choice(runs)
            print("remove", run.requests[0].key, len(run.requests), run.id)
            assert self.ask("runs", "remove", run.id).returncode == 0
            self.runs.remove(run)

    def label(self):
        """People agree with the judge, so a dispute is a label on the wrong request."""
        runs = [it for it in self.runs if it.id and it.judged and "id" in it.requests[0].fields]
        if not runs:
            return
        run, sheet = self.rng.choice(runs), []
        for it in run.requests:
            verdicts = set(map(verdict, it.answers.values()))
            if it in run.judged and verdicts in ({True}, {False}):
                sheet.append({"id": it.fields["id"], "label": verdicts.pop()})
                self.labelled.add((it, it.answers[run.column]))
        print("label", run.requests[0].key, len(sheet), run.id)
        if sheet:
            done = self.ask("label", self.project.log(sheet, "labels.jsonl"), "--run", run.id)
            assert done.returncode == 0, done.stderr

    def roll_up(self):
        with Store(self.project.store) as store, store.writing() as db:
            roll_up(db)

    # What must hold

    def truth(self):
        """Each request's latest answer, the answers that may stand for it, and the sure requests.

        None among those answers allows no outcome: a run that broke off counts only some rows.
        """
        runs = [it for it in self.runs if not it.trial]
        runs = [it for n, it in enumerate(runs) if not any(b.replaces(it) for b in runs[n + 1 :])]
        answers, allowed, sure = {}, {}, set()
        for run in runs:
            for it in run.requests:
                answers[it] = it.answers[run.column]
                allowed.setdefault(it, {None})
                if it in run.judged:
                    allowed[it] = {answers[it]} | (set() if run.finished else allowed[it])
            if len(run.judged) == len(run.requests):
                sure |= run.judged
        return answers, allowed, sure

    def check(self):
        answers, allowed, sure = self.truth()
        if all(it == {None} for it in allowed.values()):
            return
        listed, judged = outcomes_of(answers, self.outcomes()), {}
        for it, possible in allowed.items():
            if outcome := listed.get(it):
                same = [text for text in possible - {None} if is_about(outcome, text)]
                assert same, f"{it.key} has {outcome['reason']}, not one of {possible}"
                assert it not in sure or outcome["inclusion_p"] == 1, it.key
                answers[it] = judged[it] = min(same)
            else:
                assert None in possible, f"{it.key} is not counted"

        report = self.ask("report", "--json").json[JUDGE]
        check_figures(report, answers, judged, sure)
        for habit in {it.habit for it in judged}:
            own = ({k: v for k, v in it.items() if k.habit == habit} for it in (answers, judged))
            check_figures(report["by"]["model"][habit], *own, sure)
        self.check_buckets(report)
        self.check_labels(judged)
        if runs := [it for it in self.runs if it.printed and it.judged]:
            run = self.rng.choice(runs)
            again = self.ask("report", "--json", "--run", run.id).json[JUDGE]
            for name, printed in run.printed.items():
                assert again[name] == pytest.approx(printed), (run.id, name)

    def check_buckets(self, report):
        sizes = {it.id: len(it.requests) for it in self.runs}
        for run in report["runs"]:
            ends = run["not_sampled"] + run["not_reached"] + run["outcomes"]
            assert run["read"] == sizes[run["id"]] == ends + sum(run["skipped"].values())
        if self.posted:
            ends = ("not_sampled", "thinned", "repeated", "waiting", "done")
            stream = report["stream"]
            assert stream["read"] == self.posted == sum(stream[it] for it in ends)

    def check_labels(self, judged):
        if standing := self.labelled & set(judged.items()):
            found = self.ask("validate", "--dry-run", "--json").json[JUDGE]
            (_, wrongly_failed), (wrongly_passed, _) = found["confusion"]["counts"]
            assert wrongly_failed == wrongly_passed == 0
            assert found["n"] >= len({answer for _, answer in standing})


def is_about(outcome, answer):
    passed = outcome["pass"]
    return passed is verdict(answer) and (passed is None or outcome["reason"] == answer)


def outcomes_of(requests, outcomes):
    """By request. A refusal only shows that a row is missing."""
    waiting, found = defaultdict(list), {}
    for it in requests:
        ts, id = it.fields.get("ts"), str(it.fields.get("id"))
        waiting[mark(it.habit, ts, id, it.answers["response"])].append(it)
    for it in outcomes:
        if it["status"] != "refused":
            ts = datetime.fromisoformat(it["ts"]).timestamp()
            candidates = waiting[mark(it["model"], ts, it["req_id"], it["reason"])]
            assert candidates, f"no such request, or counted twice: {it}"
            found[candidates.pop()] = it
    return found


def mark(habit, ts, id, answer):
    """What a request and its outcome both show. Only canned answers share one."""
    if habit in WITH_TIMES:
        return habit, ts
    return habit, id if habit in WITH_OWN_IDS else answer.split()[2]


def check_figures(found, answers, judged, sure):
    verdicts = Counter(map(verdict, judged.values()))
    n = verdicts[True] + verdicts[False]
    assert (found["n"], found["passed"], found["failed"]) == (n, verdicts[True], verdicts[None])
    ends = ("scored", "abstained", "failed", "refused")
    assert found["outcomes"] == sum(found[it] for it in ends)
    if not n:
        return
    everything = Counter(map(verdict, answers.values()))
    truth = everything[True] / (everything[True] + everything[False])
    if answers.keys() <= sure:
        assert found["pass_rate"] == pytest.approx(truth)
        bounds = [verdicts[True] / len(judged), 1 - verdicts[False] / len(judged)]
        lacking = verdicts[None] > len(judged) / 100
        assert found["bounds"] == (pytest.approx(bounds) if lacking else None)
        return
    # Twice the 95% interval, which chance leaves less than once in 10,000 times.
    low, high = (2 * end - found["pass_rate"] for end in found["interval"])
    assert low - 1e-9 <= truth <= high + 1e-9


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_report_is_the_truth(project, location, monkeypatch, seed):
    world = World(project, seed)
    project.configure()
    with world.provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        for _ in range(STEPS):
            world.step()
            world.check()
