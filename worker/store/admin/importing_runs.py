"""Gives an export's runs, and the outcomes in them, their places in this store."""

from collections.abc import Sequence

from msgspec.structs import replace

from venire.store.admin.exporting import OutcomeLine, RunLine, UnsampledLine
from venire.store.db.counters import next_numbers
from venire.store.db.database import Database, Row
from venire.store.db.text import as_key
from venire.store.judging.identity import STREAM, Identity, all_with
from venire.store.judging.reruns import find_reruns, replace_earlier
from venire.store.judging.runs import StoredRun, load_run, save_run, save_sample
from venire.store.judging.saving import unknown_prompt
from venire.store.judging.second_logs import save_unsampled
from venire.store.judging.standing import choose_standing

_TEXT = "req_id, content_hash, evaluator, eval_ver"


class ImportedRuns:
    def __init__(self) -> None:
        self._numbers: dict[str | None, int] = {None: STREAM}  # in this store, by id
        self._equal: list[StoredRun] = []  # the later of two runs of one input, one from each store

    def add(self, db: Database, lines: Sequence[RunLine]) -> int:
        runs = {as_key(line.run.id): line.run for line in lines}
        self._numbers.update(db.find("SELECT id, number FROM runs WHERE id", list(runs)))
        new = [name for name in runs if name not in self._numbers]
        self._numbers.update(zip(new, next_numbers(db, "runs", len(new)), strict=True))
        numbers = {run.number: self._numbers[name] for name, run in runs.items()}
        for run in [self._renumbered(db, name, runs[name], numbers) for name in new]:
            save_run(db, run)
            for it in run.samples.values():
                later = numbers.get(it.replaced_by or 0)
                save_sample(
                    db, replace(it, run=run.number, replaced_by=later, first_seq=0, last_seq=0)
                )
        return len(new)

    def _renumbered(
        self, db: Database, name: str, run: StoredRun, numbers: dict[int, int]
    ) -> StoredRun:
        reruns = {numbers[old]: spans for old, spans in run.reruns.items() if old in numbers}
        run = replace(run, id=name, number=self._numbers[name], reruns=reruns)
        spans = {(file.rows, file.digest): file.positions for file in run.files}
        equal = find_reruns(db, run, [run.first_row], lambda it: spans.get((it.rows, it.digest)))
        for number, positions in equal.items():
            local = load_run(db, number)
            if local.started_at > run.started_at and len(local.files) == len(run.files):
                local.reruns[run.number] = [file.positions for file in local.files]
                save_run(db, local)
                self._equal.append(local)
            else:
                reruns[number] = positions
                self._equal.append(run)
        return run

    def add_unsampled(self, db: Database, lines: Sequence[UnsampledLine]) -> int:
        """They come after the outcomes that they bear on."""
        requests = [line.request for line in lines]
        have = set(db.find("SELECT request, evaluator, run FROM unsampled WHERE request", requests))
        rows = [
            (*key, line.draw)
            for line in lines
            if (run := self._numbers.get(line.run))
            and (key := (line.request, as_key(line.evaluator), run)) not in have
        ]
        save_unsampled(db, rows)
        choose_standing(db, requests)
        return len(rows)

    def replace_equal_runs(self, db: Database) -> None:
        """Call it once their outcomes are in."""
        for run in self._equal:
            for evaluator in run.samples:
                replace_earlier(db, run.number, evaluator)

    def missing(
        self, db: Database, lines: Sequence[OutcomeLine]
    ) -> list[tuple[OutcomeLine, Identity]]:
        """Leaves out what a run here has already. Saving finds the stream's own repeats."""
        rows = [self.identified(line) for line in lines]
        wanted = [
            (as_key(line.outcome.req_id), it.prompt_hash, line.outcome.content_hash, it.run)
            for line, it in rows
            if it.run
        ]
        names = "req_id, prompt_hash, content_hash, run"
        have = set(all_with(db, "run, evaluator, position", names, wanted))
        # A line from before there were runs may be of a request that has been scored here since.
        old = {as_key(line.outcome.req_id) for line, it in rows if it.request < 0 and not it.run}
        sql = f"SELECT {_TEXT}, model FROM outcomes WHERE request > 0 AND standing > 0 AND req_id"
        have.update(db.find(sql, list(old)))
        new = []
        for line, it in rows:
            o = line.outcome
            text = as_key(o.req_id), o.content_hash, o.evaluator, o.eval_ver, o.model
            key: Row = (it.run, o.evaluator, it.position) if it.run else text
            if key not in have or not (it.run or it.request < 0):
                new.append((line, it))
                have.update([key] if it.run else [])
        return new

    def identified(self, line: OutcomeLine) -> tuple[OutcomeLine, Identity]:
        of, o = line.of, line.outcome
        if of is None or of.run not in self._numbers:  # the line of its run could not be read
            return line, unknown_prompt(o)
        identity = Identity(
            of.prompt_hash,
            # A migration's numbers mean nothing in another store.
            of.request if of.request > 0 else unknown_prompt(o).request,
            answer_hash=of.answer_hash,
            response_id=of.response_id and as_key(of.response_id),
            run=self._numbers[of.run],
            position=of.position,
            draw=of.draw,
            reused=not of.announced,
            cluster=of.cluster and as_key(of.cluster),
            facets=of.facets,
            session_id=of.session_id and as_key(of.session_id),
            question_hash=of.question_hash,
        )
        if o.inclusion_p != of.sampled_p:
            line = replace(line, outcome=replace(o, inclusion_p=of.sampled_p))
        return line, identity
