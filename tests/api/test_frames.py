import numpy
import pandas
import polars
import pytest
from support import JUDGE, judge, rows

from venire import SetupError

GOOD = {"id": "good", "use": "code-regex", "params": {"pattern": "good"}, "sample_rate": 1}
LIBRARIES = pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, polars.LazyFrame])


def column(frame, name):
    return [None if pandas.isna(cell) else cell for cell in frame[name].to_list()]


@LIBRARIES
def test_a_frame_is_scored_as_its_rows_are(build, provider, make):
    provider.script(False, containing="<7>")
    venire = build()
    assert venire.estimate(make(rows(20))).evaluators[JUDGE].calls == 20
    joined = venire.score(make(rows(20))).to_frame()
    assert column(joined, f"{JUDGE}.pass") == [n != 7 for n in range(20)]
    assert column(joined, f"{JUDGE}.req_id") == column(joined, "id")
    assert all(column(joined, f"{JUDGE}.reason"))
    assert venire.score(rows(20)).summary_sync().evaluators[JUDGE].judged_earlier == 20


@LIBRARIES
def test_each_row_says_what_became_of_it(build, make):
    def row(response, ts=None, id=None, model="m", status=None):
        return {
            "id": id,
            "prompt": "?",
            "response": response,
            "ts": ts,
            "model": model,
            "status": status,
        }

    twice = row("good", "2027-01-01", "twice")
    frame = make(
        [
            *(row("good", status="error"), row("bad"), row("good", model="other"), twice, twice),
            *(row("good", "no date"), row("good"), row("good"), row(None)),
            *(row("bad", id="same"), row("good", id="same")),
        ]
    )
    venire = build(GOOD | {"where": {"model": "m"}})
    first = venire.score(frame)
    for run in first, venire.score(frame), first:  # the second reuses and replaces the first
        joined = run.to_frame()
        found = zip(
            *(column(joined, f"good.{it}") for it in ("pass", "status", "cause")), strict=True
        )
        assert list(found) == [
            (None, "skipped", "failed_call"),
            (False, "scored", None),
            (None, "skipped", "where.model"),
            (True, "scored", None),
            (None, "skipped", "repeated"),
            (None, "unreadable", None),
            (True, "scored", None),
            (True, "scored", None),
            (None, "refused", "missing_field"),
            (False, "scored", None),
            (True, "scored", None),
        ]


def test_a_sample_and_a_cap_leave_rows_without_verdicts(build, provider):
    provider.script(False, containing="7>")
    frame = pandas.DataFrame(rows(200)).drop(columns="id")
    run = build(judge(rate=0.5), GOOD).score(frame, max_usd=0.02)
    joined, result = run.to_frame(), run.summary_sync().evaluators[JUDGE]
    counts = joined[f"{JUDGE}.status"].value_counts()
    assert (counts["scored"], counts["not_sampled"]) == (result.scored, 200 - result.sampled)
    assert (
        counts.get("refused", 0) + counts.get("not_reached", 0)
        == result.sampled - result.scored
        > 0
    )
    scored = joined[joined[f"{JUDGE}.status"] == "scored"]
    assert list(scored[f"{JUDGE}.pass"]) == list(~scored["prompt"].str.endswith("7>"))
    assert not joined["good.pass"].any()


@pytest.mark.parametrize("index", [[5, 5, 0], ["c", "a", "b"], pandas.Index([7, 8, 9], name="id")])
def test_any_index_and_any_cell(build, index):
    frame = pandas.DataFrame(
        {
            "prompt": pandas.Categorical(["a", "b", None]),
            "response": [numpy.str_("good"), "bad", "good"],
            "ts": pandas.to_datetime(["2027-01-01", None, "2027-01-02"], utc=True).array,
            "model": pandas.array(["m", pandas.NA, "m"], dtype="string"),
            "case": [1.0, numpy.nan, 2.0],
            "tags": [numpy.array(["x"]), numpy.nan, pandas.NA],
            "band": pandas.cut([1, 2, 3], 2),
            "month": pandas.period_range("2027-01", periods=3, freq="M").array,
            3: numpy.arange(3, dtype="int8"),
        },
        index=index,
    )
    before = frame.copy()
    run = build(GOOD).score(frame)
    frame.iloc[0, 1] = "changed since"
    outcomes = {o.req_id: (o.model, o.case, o.tags) for o in run}
    joined = run.to_frame()
    assert joined[before.columns].equals(before)
    assert column(joined, "good.pass") == [True, False, True]
    ids = column(joined, "good.req_id")
    assert [outcomes[it] for it in ids] == [("m", "1", ("x",)), (None, None, ()), ("m", "2", ())]
    assert (ids == ["7", "8", "9"]) == (before.index.name == "id")


def test_rows_that_wait_for_their_trace_or_session(build):
    call = [{"type": "function", "function": {"name": "look", "arguments": "{}"}}]
    asks = {"role": "assistant", "content": None, "tool_calls": call}
    answers = [(asks, "t1", "s1"), ("bad", "t2", "s2"), ("good", "t1", "s1"), (asks, "t2", "s2")]
    frame = pandas.DataFrame(
        {"id": f"r{n}", "prompt": f"Q{n}", "response": it, "trace_id": trace, "session_id": session}
        for n, (it, trace, session) in enumerate(answers)
    )
    joined = build(GOOD, GOOD | {"id": "whole", "unit": "session"}).score(frame).to_frame()
    assert column(joined, "good.req_id") == [None, "r1", "r2", "r3"]
    assert column(joined, "good.cause")[0] == "where.step"
    assert column(joined, "whole.req_id") == ["s1", "s2", "s1", "s2"]


def test_a_frame_of_spans(build):
    def span(name, kind, parent, answer):
        names = {"context.span_id": name * 16, "context.trace_id": "f" * 32}
        texts = {"attributes.input.value": "?", "attributes.output.value": answer}
        return (
            names | texts | {"name": name, "span_kind": kind, "parent_id": parent and parent * 16}
        )

    spans = (
        span("b", "LLM", "a", "bad"),
        span("a", "CHAIN", None, "x"),
        span("c", "LLM", "a", "good"),
    )
    frame = pandas.DataFrame(spans).set_index("context.span_id")
    assert column(build(GOOD).score(frame).to_frame(), "good.pass") == [False, None, True]


def test_what_cannot_be_joined_is_refused(build):
    venire = build(GOOD)
    with pytest.raises(SetupError, match="two columns named `response`"):
        venire.score(pandas.DataFrame([["a", "b"]], columns=["response"] * 2))
    with pytest.raises(SetupError, match="pandas or polars"):
        venire.score(rows(1)).to_frame()
    with pytest.raises(SetupError, match="Row 0 has several outcomes"):
        venire.score(pandas.DataFrame({"requests": [rows(2)]})).to_frame()


def test_polars_own_types(build):
    asked = [{"role": "user", "content": "?"}]
    frame = polars.DataFrame(
        {
            "id": [1.0, float("nan")],
            "messages": [[*asked, {"role": "assistant", "content": it}] for it in ("good", "bad")],
            "model": polars.Series(["m", None], dtype=polars.Categorical),
            "ts": polars.Series(["2027-01-01T09:00:00Z", None]).str.to_datetime(time_zone="UTC"),
            "price": polars.Series([1, None], dtype=polars.Decimal(4, 2)),
            "wait": polars.Series([1, None], dtype=polars.Duration),
        }
    )
    run = build(GOOD).score(frame)
    second, first = sorted(run, key=lambda it: it.passed)
    assert (first.req_id, first.model, first.ts.hour, second.model) == ("1", "m", 9, None)
    assert column(run.to_frame(), "good.req_id") == ["1", second.req_id] != ["1", "nan"]
