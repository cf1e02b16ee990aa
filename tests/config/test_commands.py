import json

import jsonschema
import pytest
import yaml

from venire.cli import main


@pytest.fixture
def venire(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(arguments))
        return (stopped.value.code, *capsys.readouterr())

    return run


def test_the_starter_passes_check_and_the_schema_with_no_key(venire, tmp_path):
    assert venire("init")[0] == 0
    status, out, err = venire("check")
    assert status == 0
    assert "api.anthropic.com" in out
    assert "`auto_validate` is off" in out
    assert "ANTHROPIC_API_KEY is not set" in err
    starter = yaml.safe_load((tmp_path / "venire.yaml").read_text())
    jsonschema.validate(starter, json.loads(venire("schema")[1]))
    assert [path.name for path in tmp_path.iterdir()] == ["venire.yaml"]


def test_init_never_overwrites(venire, tmp_path):
    (tmp_path / "venire.yaml").write_text("mine")
    status, _, err = venire("init")
    assert (status, (tmp_path / "venire.yaml").read_text()) == (2, "mine")
    assert "exists" in err


def test_check_gives_versions_and_egress_as_json(venire, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    venire("init", "-c", "conf/v.yaml")
    status, out, err = venire("check", "-c", "conf/v.yaml", "--json")
    result = json.loads(out)
    assert (status, err, result["ok"], result["warnings"]) == (0, "", True, [])
    assert [len(row["eval_ver"]) for row in result["evaluators"]] == [12, 12]
    assert [path["to"] for path in result["egress"]] == ["api.anthropic.com"]


def test_a_bad_config_exits_2_with_its_errors(venire, tmp_path):
    (tmp_path / "venire.yaml").write_text("evals:\n  evaluator: []\n")
    status, out, err = venire("check", "--json")
    assert status == 2
    assert "line 2: evals.evaluator: Unknown key. Did you mean `evaluators`?" in err
    assert [error["line"] for error in json.loads(out)["faults"]] == [2]


def test_check_says_when_nothing_is_configured(venire, tmp_path):
    (tmp_path / "venire.yaml").write_text("")
    status, out, _ = venire("check")
    assert status == 0
    assert "not configured" in out
    assert "Nothing leaves" in out
