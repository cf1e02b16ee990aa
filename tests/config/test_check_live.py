import json

from support import KEY, PANEL, judge, panel, settings

from venire.mock import Failure, MockProvider


def test_each_seat_is_called_once_and_one_error_does_not_hide_the_others(project):
    provider = MockProvider()
    provider.script(Failure("bad_key"), model=PANEL[1])
    project.configure(settings(panel(method="pairwise")))
    with provider.serve() as url:
        assert (project.run("check", url=url).returncode, provider.calls) == (0, [])
        run = project.run("check", "--live", "--json", url=url)
    result = json.loads(run.stdout)
    assert (run.returncode, result["ok"]) == (1, False)
    assert {p["model"]: p["ok"] for p in result["live"]} == {m: m != PANEL[1] for m in PANEL}
    assert project.used_usd() == float(provider.bill.usd) > 0
    assert provider.bill.calls == 2
    assert KEY not in run.stdout + run.stderr and url not in run.stdout + run.stderr


def test_it_spends_nothing_past_the_cap_or_without_a_key(project):
    provider = MockProvider()
    with provider.serve() as url:
        project.configure(settings(judge(cap=0)))
        capped = project.run("check", "--live", url=url)
        project.configure()
        keyless = project.run("check", "--live", url=url, env={"JUDGE_KEY": ""})
        assert (capped.returncode, keyless.returncode, provider.calls) == (1, 2, [])
        assert "max_usd_per_day" in capped.stdout
        run = project.run("check", "--live", url=url)
    assert (run.returncode, len(provider.calls)) == (0, 1)
    assert "answered with a verdict" in run.stdout
