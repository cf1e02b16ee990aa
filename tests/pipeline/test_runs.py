"""Which rows a figure counts, for each thing that people do with their logs."""

import gzip
import json
import signal
import threading
import time
from datetime import UTC, datetime

import pytest
from labelling import CAPTURE
from reporting import venire
from serving import in_process
from support import JUDGE, judge, rows, settings, wait_for

from venire import Record, SetupError, Venire
from venire.mock import MockProvider
from venire.sources.scratch import Occurrences
from venire.store import Store
from venire.store.evidence.labels import Label, gold_revision, save_labels
from venire.store.evidence.picks import Pool, open_rows
from venire.store.judging.outcomes import IS_ANNOUNCED
from venire.store.judging.rollups import roll_up

EXACT = "code-exact-match"
CANNED = {"prompt": "Hello?", "response": "Error", "reference": "Hi"}


@pytest.fixture(autouse=True)
def configured(project, location):
    configure(project)


def configure(project, rate=1, **more):
    project.configure(settings({"id": EXACT, "sample_rate": rate, **more}))


def row(n, passes=True, answer="", **more):
    response = "right" if passes else f"wrong {answer}"
    return {"prompt": f"Question <{n}>", "response": response, "reference": "right", **more}


def numbered(span, passes=lambda n: True, **more):
    return [row(n, passes(n), id=f"r{n}", **more) for n in span]


def score(project, records, *options, name="log.jsonl"):
    """Rolls up afterwards, so that every later change has to keep the rollups right."""
    done = venire(project, "score", project.log(records, name), "--json", *options)
    assert done.returncode == 0, done.stderr
    with Store(project.store) as store, store.writing() as db:
        roll_up(db)
    return done


def report(project, *options, id=EXACT):
    return venire(project, "report", "--json", *options).json[id]


def figure(project, *options):
    found = report(project, *options)
    assert len(venire(project, "outcomes", *options).stdout.splitlines()) == found["outcomes"]
    return found["n"], found["pass_rate"]


def runs(project):
    return venire(project, "runs", "--json").json


def night(day, dated=True):
    ts = {"ts": f"2026-06-0{day}T02:00:00Z"} if dated else {}
    return [row(n, n // 10 != day, day, id=f"q{n}", **ts) for n in range(100)]


def day_of_canned_errors(day):
    return [CANNED if n % 2 else row(f"{day} {n}") for n in range(100)]


def test_seven_dated_nights_of_a_suite_all_count_and_each_id_is_one_case(project):
    for day in range(1, 8):
        score(project, [row(n, n >= 10, day, id=f"q{n}", ts=f"2026-06-0{day}") for n in range(100)])
    assert figure(project) == (700, 0.9)
    found = report(project, "--by", "day")
    assert [(it["n"], it["pass_rate"]) for it in found["by"]["day"].values()] == [(100, 0.9)] * 7
    assert found["interval"][0] < 0.84  # as for 100 rows; 700 would give 0.876


def test_without_times_the_latest_night_stands_and_each_is_a_run(project):
    for day in range(1, 8):
        score(project, night(day, dated=False), "--run", f"night {day}")
    assert figure(project) == (100, 0.9)
    assert {o.req_id for o in project.outcomes() if not o.passed} == {f"q7{n}" for n in range(10)}
    listed = [(it["name"], it["state"]) for it in runs(project)]
    assert listed == [(f"night {day}", "finished") for day in range(1, 8)]
    assert len(venire(project, "outcomes", "--run", "night 2").stdout.splitlines()) == 100
    venire(project, "runs", "remove", "night 7")
    assert {o.req_id for o in project.outcomes() if not o.passed} == {f"q6{n}" for n in range(10)}


@pytest.mark.parametrize("together", [False, True])
def test_files_whose_ids_are_row_numbers_both_count(project, together):
    """Even the rows that happen to have the same number and the same prompt."""
    monday = [row(n, id=n) for n in range(100)]
    tuesday = [row(n if n < 20 else f"t{n}", False, id=n) for n in range(100)]
    if together:
        score(project, tuesday, project.log(monday, "monday.jsonl"))
    else:
        score(project, monday)
        score(project, tuesday)
    assert figure(project) == (200, 0.5)
    score(project, tuesday[::-1])
    assert figure(project) == (200, 0.5)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("key", ["id", "ts"])
def test_exports_that_overlap_count_each_request_once(project, key, together):
    log = [row(n, n < 50, **{key: 1_780_000_000 + n}) for n in range(200)]
    if together:
        done = score(project, log[:120], project.log(log[80:], "second.jsonl"))
        assert done.json["evaluators"][EXACT]["skipped"] == {"repeated": 40}
    else:
        score(project, log[:120])
        score(project, log[80:])
    assert figure(project) == (200, 0.25)
    assert len(project.outcomes(IS_ANNOUNCED)) == 200


def test_a_request_in_two_samples_has_the_greater_chance(project):
    log = numbered(range(400))
    score(project, log[:300])
    configure(project, 0.25)
    score(project, log[100:])
    chances = {int(o.req_id[1:]) < 300: set() for o in project.outcomes()}
    for o in project.outcomes():
        chances[int(o.req_id[1:]) < 300].add(o.inclusion_p)
    assert chances == {True: {1}, False: {0.25}}


def test_a_log_with_no_ids_that_has_grown_counts_each_request_once(project):
    log = day_of_canned_errors(1) + day_of_canned_errors(2)
    for size in (60, 60, 200, 60):
        assert not score(project, log[:size]).stderr
    assert figure(project) == (200, 0.5)
    assert len(project.outcomes(IS_ANNOUNCED)) == 200
    venire(project, "runs", "remove", runs(project)[2]["id"])
    assert figure(project) == (60, 0.5)


@pytest.mark.parametrize("sizes", [(200, 70), (70, 200, 70), (200, 150, 70, 70)])
def test_a_shorter_copy_with_no_ids_stands_for_its_rows_alone(project, sizes):
    log = [row(n, False, final="right") for n in range(200)]
    for size in sizes[:-1]:
        assert "overlap" not in score(project, log[:size]).stderr
        assert figure(project)[1] == 0
    first = Occurrences().identify(Record("", **row(0, False)))
    label(project, first.id)
    last = score(project, log[:70], "--map", "response=final").json["run"]["id"]
    assert (figure(project), labelled_verdicts(project)) == ((200, 0.35), [True])
    venire(project, "runs", "remove", last)
    assert (figure(project), labelled_verdicts(project)) == ((200, 0), [False])
    score(project, log[:70], "--map", "response=final")
    score(project, log)
    assert figure(project) == (200, 0)


def test_a_shorter_copy_that_a_cap_stops_takes_nothing_from_the_whole(project):
    project.configure()
    log = [row(n, final=f"mended {n}") for n in range(60)]
    with MockProvider().serve() as url:
        assert project.run("score", project.log(log), url=url).returncode == 0
        before = report(project, id=JUDGE)
        options = "--map", "response=final", "--max-usd", 0.01
        assert project.run("score", project.log(log[:50]), *options, url=url).returncode == 3
    after, keys = report(project, id=JUDGE), ("n", "outcomes", "pass_rate", "bounds")
    assert [after[key] for key in keys] == [before[key] for key in keys]


def label(project, req_id):
    with Store(project.store) as store, store.writing() as db:
        save_labels(db, [Label(req_id, EXACT, passed=True)])


def labelled_verdicts(project):
    with Store(project.store) as store, store.reading() as db:
        sql = "SELECT outcomes.passed FROM outcomes JOIN labels USING (req_id, content_hash)"
        return [bool(passed) for (passed,) in db.query(f"{sql} WHERE standing > 0")]


def test_one_file_of_a_folder_that_was_scored_counts_once(project):
    (project.folder / "logs").mkdir()
    for day in range(3):
        project.log(day_of_canned_errors(day), f"logs/{day}.jsonl")
    whole = venire(project, "score", "logs", "--json").json["run"]["id"]
    score(project, day_of_canned_errors(1))
    assert figure(project) == (300, 0.5)
    venire(project, "runs", "remove", whole)
    assert figure(project) == (100, 0.5)


def test_daily_files_with_no_ids_all_count_and_so_does_their_folder(project):
    (project.folder / "logs").mkdir()
    for day in range(5):
        assert not score(project, day_of_canned_errors(day), name=f"logs/{day}.jsonl").stderr
    assert figure(project) == (500, 0.5)
    assert venire(project, "score", project.folder / "logs").returncode == 0
    assert figure(project) == (500, 0.5)


def test_rows_with_no_ids_that_may_overlap_count_with_a_warning(project):
    log = [row(n) for n in range(150)]
    score(project, log[:100])
    assert "50 or more of its texts are there too" in score(project, log[50:]).stderr
    assert figure(project) == (200, 1)


@pytest.mark.asyncio
@pytest.mark.parametrize(("keyed", "n"), [(False, 80), (True, 40)])
async def test_posts_with_no_id_each_count_unless_they_are_marked_as_retries(project, keyed, n):
    async with in_process(project, settings({"id": EXACT, "sample_rate": 1})) as daemon:
        for number in [*range(40)] * 2:
            headers = {"Idempotency-Key": str(number)} if keyed else {}
            body = CANNED if number % 2 else row(number)
            await daemon.client.post("/v1/requests", json=body, headers=headers)
        await daemon.drained()
    assert (len(project.outcomes()), sum(o.passed for o in project.outcomes())) == (n, n / 2)


@pytest.mark.asyncio
async def test_the_daemon_keeps_a_suites_latest_answers_and_shares_them_with_a_file(project):
    async with in_process(project, settings({"id": EXACT, "sample_rate": 1})) as daemon:
        for day in range(1, 5):
            await daemon.post(night(day, dated=False))
            await daemon.drained()
    assert {o.req_id for o in project.outcomes() if not o.passed} == {f"q4{n}" for n in range(10)}
    with Venire(project.folder / "venire.yaml") as api:
        await api.score(night(4, dated=False)).summary()
    assert len(project.outcomes()) == 100


@pytest.mark.parametrize("ids", [True, False])
def test_a_mended_map_replaces_the_run_and_keeps_its_labels(project, ids):
    log = [
        row(n, final="right" if n % 2 else "no") | ({"id": n} if ids else {}) for n in range(200)
    ]
    score(project, log)
    assert figure(project) == (200, 1)
    wrong = project.outcomes()
    with Store(project.store) as store, store.writing() as db:
        save_labels(db, [Label(o.req_id, EXACT, passed=True) for o in wrong[:30]])

    def labelled():
        with Store(project.store) as store, store.reading() as db:
            labels = set(db.query("SELECT req_id, content_hash FROM labels"))
        return sum((o.req_id, o.content_hash) in labels for o in project.outcomes())

    mended = score(project, log, "--map", "response=final", "--run", "mended").json["run"]["id"]
    assert (figure(project), labelled()) == ((200, 0.5), 30)
    with Store(project.store) as store, store.reading() as db:
        assert gold_revision(db, EXACT) == 30
    assert runs(project)[0]["evaluators"][EXACT]["replaced_by"] == mended
    assert "replaced by mended" in venire(project, "runs").stdout
    assert "counts again" in venire(project, "runs", "remove", mended).stdout
    assert (figure(project), labelled(), len(runs(project))) == ((200, 1), 30, 1)


def test_a_mended_model_where_or_rate_replaces_the_run(project):
    log = numbered(range(200), model="proxy", engine="real")
    log[0]["tags"] = ["keep"]
    score(project, log)
    score(project, log, "--map", "model=engine")
    assert list(report(project)["by"]["model"]) == ["real"]
    configure(project, 0.5)
    sampled = score(project, log).json["evaluators"][EXACT]["sampled"]
    assert figure(project) == (sampled, 1)
    configure(project, where={"tags": ["keep"]})
    score(project, log)
    assert figure(project) == (1, 1)


@pytest.mark.parametrize("together", [False, True])
def test_one_call_from_the_app_and_its_gateway_is_one_request(project, together):
    app = [row(n, id=f"span{n}", response_id=f"resp{n}") for n in range(20)]
    gateway = [row(f"{n}!", id=f"log{n}", response_id=f"resp{n}") for n in range(20)]
    other_answer = row(0, False, id="other", response_id="resp0")
    with Venire(project.folder / "venire.yaml") as api:
        first, second = ([Record(**it) for it in log] for log in (app, [*gateway, other_answer]))
        for log in [first + second] if together else [first, second]:
            api.score(log).summary_sync()
    assert figure(project)[0] == 21


@pytest.mark.parametrize("order", [1, -1])
def test_a_log_without_text_gives_way_to_a_whole_one_of_its_call(project, order):
    bare = [{"id": f"span{n}", "response_id": f"resp{n}"} for n in (0, 1)]
    score_records(project, [*bare, row(0, id="log0", response_id="resp0")][::order])
    statuses = {it.req_id: it.status for it in project.outcomes()}
    assert statuses == {"log0": "scored", "span1": "refused"}


def score_records(project, *logs):
    with Venire(project.folder / "venire.yaml") as api:
        for log in logs:
            api.score([Record(**it) for it in log]).summary_sync()


@pytest.mark.parametrize("together", [False, True])
def test_each_id_of_a_call_that_is_logged_twice_names_it(project, together):
    gateway = [row(n, id=f"log{n}", response_id=f"resp{n}") for n in range(6)]
    app = [
        row(f"{n}!", id=f"app{n}", response_id=f"resp{n}", span_id=f"s{n}", trace_id=f"t{n}")
        for n in range(6)
    ]
    score_records(project, *([gateway + app] if together else [gateway, app]))
    with Store(project.store) as store, store.writing() as db:
        names = ("log0", "app1", "resp2", "s3", "t4")
        save_labels(db, [Label(name, EXACT, passed=True) for name in names])
        assert not db.query("SELECT 1 FROM labels WHERE content_hash = ''")
        pool = Pool(EXACT, project.outcomes()[0].eval_ver, EXACT, with_text=False)
        assert [it.req_id[-1] for it in open_rows(db, pool)] == ["5"]
    assert venire(project, "purge", "--id", "app5", "--json").json["not_found"] == []
    assert figure(project)[0] == 5
    with Store(project.store) as store, store.reading() as db:
        assert not db.query("SELECT 1 FROM other_names WHERE name = 's5'")


CUT = {"prompt": "Quest", "refused": ("incomplete", "The producer cut it.")}


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_a_cut_log_of_a_call_never_hides_its_whole_log(project, together, step):
    whole = [row(n, id=f"log{n}", response_id=f"resp{n}") for n in range(4)]
    cut = [row(n, id=f"app{n}", response_id=f"resp{n}") | CUT for n in range(5)]
    first, second = [whole, cut][::step]
    score_records(project, *([first + second] if together else [first, second]))
    assert (figure(project), report(project)["outcomes"]) == ((4, 1), 5)


def test_a_log_that_where_skips_does_not_hide_the_other_log_of_its_call(project):
    configure(project, where={"tags": ["app"]})
    logs = [row(1, id="log", response_id="r"), row(1, id="app", response_id="r", tags=("app",))]
    score_records(project, logs)
    assert figure(project) == (1, 1)


def test_a_call_under_two_ids_has_one_chance(project):
    """The gateway saw only the good half of the calls."""
    configure(project, 0.25)
    app = [row(n, n < 600, id=f"app{n}", response_id=f"resp{n}") for n in range(1200)]
    gateway = [it | {"id": f"log{n}"} for n, it in enumerate(app[:600])]
    score_records(project, app)
    alone = figure(project)
    score_records(project, gateway)
    both = figure(project)
    assert both[1] == pytest.approx(0.5, abs=0.06)  # 0.64 with two chances
    venire(project, "store", "export", "all.jsonl")
    venire(project, "store", "import", "all.jsonl", "--store", "other.db")
    assert figure(project, "--store", "other.db") == both
    score_records(project, app)
    assert figure(project) == alone
    venire(project, "runs", "remove", runs(project)[2]["id"])
    assert figure(project) == both
    venire(project, "runs", "remove", runs(project)[1]["id"])
    assert figure(project) == alone


def test_with_a_time_but_no_id_the_latest_answer_stands(project):
    first, second = ([row(n, n < k, ts=1_780_000_000 + n) for n in range(40)] for k in (10, 30))
    for log in (first, second[::-1], second):
        score(project, log)
    assert figure(project) == (40, 0.75)
    one_more_try = row(0, False, ts=1_780_000_000)
    score(project, [one_more_try, *second])
    assert figure(project)[0] == 41


def test_tries_under_one_id_all_count(project):
    tries = [row(n, k > 0, id=f"q{n}") for n in range(20) for k in range(5)]
    for log in (tries, tries[::-1]):
        score(project, log)
        assert figure(project) == (100, 0.8)


def test_a_trial_is_in_no_pooled_figure_or_feed(project):
    log = numbered(range(10))
    score(project, log)
    trial = score(project, log + numbered(range(10, 20), lambda n: False), "--trial").json
    assert trial["evaluators"][EXACT]["pass_rate"] == 0.5
    assert (figure(project), len(project.outcomes(IS_ANNOUNCED))) == ((10, 1), 10)
    assert [it["trial"] for it in runs(project)] == [False, True]
    assert len(venire(project, "outcomes", "--all").stdout.splitlines()) == 30


def test_a_run_records_that_its_input_was_cut_off(project):
    whole = gzip.compress(project.log(numbered(range(5000))).read_bytes())
    (project.folder / "cut.jsonl.gz").write_bytes(whole[: len(whole) // 4])
    done = venire(project, "score", project.folder / "cut.jsonl.gz", "--json")
    assert done.returncode == 1
    assert [it["place"].rpartition(":")[2] for it in done.json["unreadable_lines"]] == ["end"]
    assert runs(project)[0]["cut_off"] == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_a_run_that_is_ended_early_stands_for_its_whole_file(project, ending):
    free = {"price": {"input_per_mtok": 0, "output_per_mtok": 0}}
    project.configure(settings(judge(**free)))
    go_on = threading.Event()

    def verdict(request):
        if len(provider.calls) > 250:
            go_on.wait(60)
        return "Good" in request.text

    def judged():
        return sum(not o.passed for o in project.outcomes())

    provider = MockProvider(verdict)
    good = [it | {"response": "Good"} for it in rows(100)]
    with provider.serve() as url:
        assert project.run("score", project.log(good), url=url).returncode == 0
        bad = project.log(rows(900, start=100), "bad.jsonl")
        with project.start("score", bad, "--concurrency", 4, url=url) as process:
            wait_for(lambda: judged() > 100)
            process.send_signal(ending)
            go_on.set()
            process.communicate()
        found = report(project, id=JUDGE)
        assert 200 < found["n"] < 400 and found["pass_rate"] == pytest.approx(0.1, abs=0.025)
        assert [it["state"] for it in runs(project)] == ["finished", "unfinished"]
        assert project.run("score", bad, url=url).returncode == 0
    found = report(project, id=JUDGE)
    assert (found["n"], found["pass_rate"]) == (1000, 0.1)


def test_runs_survive_a_move_and_are_scored_again_from_the_store(project):
    project.configure(settings({"id": EXACT, "sample_rate": 1}) | CAPTURE)
    for log in (day_of_canned_errors(1), night(1), night(2), night(2), day_of_canned_errors(2)):
        score(project, log)
    assert figure(project) == (400, 0.7)
    venire(project, "store", "export", "all.jsonl")
    for _ in range(2):
        venire(project, "store", "import", "all.jsonl", "--store", "other.db")
    assert figure(project, "--store", "other.db") == (400, 0.7)
    assert venire(project, "runs", "--json", "--store", "other.db").json == runs(project)
    venire(project, "score", project.log(day_of_canned_errors(1)), "--store", "other.db")
    assert figure(project, "--store", "other.db") == (400, 0.7)
    again = venire(project, "score", "--stored", "--json").json["evaluators"][EXACT]
    assert (again["scored"], figure(project)) == (400, (400, 0.7))


def test_a_run_that_finishes_counts_though_a_rerun_passed_it_and_broke_off(project):
    project.configure()
    log, go_on = project.log([row(n, final=f"Mended {n}") for n in range(40)]), threading.Event()
    provider = MockProvider(lambda request: "Mended" not in request.text and go_on.wait(60))
    with provider.serve() as url, project.start("score", log, url=url) as first:
        wait_for(lambda: provider.calls)
        options = "--map", "response=final", "--max-usd", 0.01
        capped = project.run("score", log, *options, url=url)
        meanwhile = report(project, id=JUDGE)
        go_on.set()
        first.communicate()
    assert (first.returncode, capped.returncode, meanwhile["pass_rate"]) == (0, 3, 0)
    found = report(project, id=JUDGE)
    assert (found["n"], found["outcomes"], found["pass_rate"]) == (40, 40, 1)


def test_the_python_api_names_lists_and_removes_runs(project):
    june = datetime(2026, 6, 1, tzinfo=UTC)
    with Venire(project.folder / "venire.yaml") as api:
        first = api.score(numbered(range(5), ts=june), run="first").summary_sync()
        assert len(list(api.score(iter(day_of_canned_errors(1))))) == 100
        assert len(list(api.score(iter(day_of_canned_errors(1))))) == 100
        api.score(numbered(range(9)), trial=True).summary_sync()
        assert (first.run.name, api.runs()[0].id) == ("first", first.run.id)
        assert [it.state for it in api.runs()] == ["finished"] * 4
        assert figure(project)[0] == 105
        api.remove_run("first")
        assert figure(project)[0] == 100
        with pytest.raises(SetupError, match="No run has the id or name"):
            api.remove_run("first")
        with pytest.raises(SetupError, match="one line"):
            api.score([], run="two\nlines")
    assert json.loads(venire(project, "runs", "--json").stdout)[0]["source"] == "Python"


def test_outcomes_from_before_runs_are_matched_without_ids_but_not_by_canned_errors(project):
    venire(project, "score", project.log(day_of_canned_errors(1)), "--store", "old.db")
    old = map(json.loads, venire(project, "outcomes", "--store", "old.db").stdout.splitlines())
    lines = [{"kind": "outcome", "outcome": it, "judged_at": time.time()} for it in old]
    venire(project, "store", "import", project.log(lines, "old.jsonl"))
    assert figure(project) == (100, 0.5)
    for day in (2, 1, 1, 1):
        score(project, day_of_canned_errors(day))
        assert figure(project) == (200, 0.5)


@pytest.mark.parametrize("ids", [True, False])
def test_an_export_that_cuts_times_to_milliseconds_has_the_same_requests(project, ids):
    """As pandas' `to_json` and JavaScript's dates do."""
    log = [row(n, n % 2) | ({"id": n} if ids else {}) for n in range(20)]
    score(project, [it | {"ts": "2026-05-28T20:26:40.123956Z"} for it in log])
    score(project, [it | {"ts": 1_780_000_000_123} for it in log])
    assert figure(project) == (20, 0.5)


def test_canned_errors_within_one_millisecond_each_count(project):
    score(project, [CANNED | {"ts": f"2026-06-01T00:00:00.00000{n}Z"} for n in range(5)])
    assert figure(project) == (5, 0)


@pytest.mark.parametrize("copied", [200, 60])
@pytest.mark.parametrize("name", ["a.jsonl", "z.jsonl"])
def test_a_log_with_no_ids_and_its_copy_in_one_folder_count_once(project, name, copied):
    (project.folder / "logs").mkdir()
    log = day_of_canned_errors(1) + day_of_canned_errors(2)
    project.log(log, "logs/log.jsonl")
    project.log(log[:copied], f"logs/{name}")
    done = venire(project, "score", "logs", "--json")
    assert done.json["evaluators"][EXACT]["skipped"] == {"repeated": copied}
    assert figure(project) == (200, 0.5)


def test_a_file_for_each_request_counts_every_canned_error(project):
    (project.folder / "logs").mkdir()
    for n, it in enumerate(day_of_canned_errors(1)[:30]):
        project.log([it], f"logs/{n}.jsonl")
    venire(project, "score", "logs")
    assert figure(project) == (30, 0.5)


@pytest.mark.asyncio
async def test_scoring_what_the_daemon_has_taken_with_no_ids_warns(project):
    log = [row(n) for n in range(40)]
    async with in_process(project, settings({"id": EXACT, "sample_rate": 1})) as daemon:
        await daemon.post(log)
        await daemon.drained()
    with Venire(project.folder / "venire.yaml") as api:
        assert (await api.score(log).summary()).evaluators[EXACT].overlap == 40


@pytest.mark.parametrize("mended", ["response=final", "model=engine"])
@pytest.mark.parametrize("ids", [True, False])
def test_outcomes_from_before_runs_go_with_the_run_that_matched_them(project, ids, mended):
    log = [row(n, final="right", engine="real") | ({"id": n} if ids else {}) for n in range(40)]
    log = [it | {"response": "wrong", "model": "proxy"} for it in log]
    venire(project, "score", project.log(log), "--store", "old.db")
    old = map(json.loads, venire(project, "outcomes", "--store", "old.db").stdout.splitlines())
    lines = [{"kind": "outcome", "outcome": it, "judged_at": time.time()} for it in old]
    venire(project, "store", "import", project.log(lines, "old.jsonl"))
    first = score(project, log).json["run"]["id"]
    second = score(project, log, "--map", mended).json["run"]["id"]
    assert figure(project) == (40, mended == "response=final")
    for run in second, first:
        venire(project, "runs", "remove", run)
        assert figure(project) == (40, 0)


@pytest.mark.parametrize("keys", [(), ("id",), ("ts",)])
@pytest.mark.parametrize(
    ("logged", "figures"),
    [
        (str({"choices": [{"message": {"role": "assistant", "content": "right"}}]}), (40, 1)),
        ([{"type": "text", "text": "right"}], (40, 1)),
        ("rig... [truncated]", (0, None)),
    ],
)
def test_a_row_that_was_judged_undecoded_replaces_that_outcome(project, keys, logged, figures):
    labels = [{"id": str(n), "ts": f"2026-06-01T00:00:{n:02}Z"} for n in range(40)]
    log = [row(n) | {key: labels[n][key] for key in keys} for n in range(40)]
    text = logged if isinstance(logged, str) else json.dumps(logged, separators=(",", ":"))
    dates = [it | {"ts": datetime.fromisoformat(it["ts"])} if "ts" in it else it for it in log]
    as_it_was = [Record(**{"id": ""} | it | {"response": text}) for it in dates]
    with Venire(project.folder / "venire.yaml", store=project.folder / "old.db") as api:
        api.score(as_it_was).summary_sync()
    old = [*map(json.loads, venire(project, "outcomes", "--store", "old.db").stdout.splitlines())]
    lines = [{"kind": "outcome", "outcome": it, "judged_at": time.time()} for it in old]
    venire(project, "store", "import", project.log(lines, "old.jsonl"))
    label(project, old[0]["req_id"])
    assert figure(project) == (40, 0)
    file = project.log([it | {"response": logged} for it in log])
    for is_first in True, False:
        said = venire(project, "score", file).stderr
        assert ("40 rows are read differently" in said) == ("likely to cost" in said) == is_first
        assert (figure(project), report(project)["outcomes"]) == (figures, 40)
        assert labelled_verdicts(project) == [bool(figures[0])]
