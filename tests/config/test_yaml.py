import pytest

from venire.config import load_config, load_storage
from venire.core import SetupError

CLEAN = """\
evals:
  evaluators:
    - id: polite
      sample_rate: 0.05
      max_usd_per_day: 2
      judge:
        external: allow
        model: local
        auth: none
        endpoint_env: JUDGE_URL
        price: {input_per_mtok: 1, output_per_mtok: 5}
        criteria: |
          Is it polite?
          東京 counts.
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        f"---\n{CLEAN}---\n".encode(),
        CLEAN.replace("0.05", '"0.05"').encode(),
        CLEAN.replace("0.05", "5e-2").encode(),
        CLEAN.replace("0.05", ".05\t# a comment").encode(),
        CLEAN.replace("day: 2", "day: '2.00'").encode(),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(load, saved):
    clean, other = load(CLEAN), load(saved)
    assert other.settings == clean.settings
    assert other.plan.evaluators[0].version == clean.plan.evaluators[0].version


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "evals:\n", "listen: :8080\n"])
def test_no_evals_block_means_not_configured(load, text):
    assert load(text).plan.evaluators == ()


def test_words_are_switches_only_where_a_switch_is_expected(load):
    config = load("""
        evals:
          pacing: {enabled: off}
          validation: {require_iaa: yes}
          evaluators:
            - id: code-output-nonempty
              sample_rate: 1
              where: {tags: [no, on, 007, 12, 2026-01-01]}
    """)
    assert config.settings.evals.pacing.enabled is False
    assert config.settings.evals.validation.require_iaa is True
    assert config.plan.evaluators[0].where.tags == ("no", "on", "007", "12", "2026-01-01")


def test_merged_keys_yield_to_written_ones_and_to_earlier_merges(load):
    config = load("""
        x-a: &a {sample_rate: 0.5, metric: first}
        x-b: &b {sample_rate: 0.7, metric: second, use: code-output-nonempty}
        evals:
          evaluators:
            - {sample_rate: 0.1, <<: [*a, *b], id: one}
            - {<<: *b, id: two, sample_rate: 0.2}
    """)
    got = [(e.id, e.sample_rate, e.metric) for e in config.plan.evaluators]
    assert got == [("one", 0.1, "first"), ("two", 0.2, "second")]


def test_an_anchor_may_be_defined_again(load):
    config = load("a: &x 1\nb: &x 2\nevals: {max_usd_per_day: *x}")
    assert config.settings.evals.max_usd_per_day == 2


def test_an_error_in_a_merged_key_points_at_where_it_was_written(load, errors):
    text = (
        "x: &a\n  sample_rate: 2\nevals:\n  evaluators:\n    - {<<: *a, id: code-output-nonempty}"
    )
    assert [(f.path, f.line) for f in errors(load, text)] == [
        ("evals.evaluators[0].sample_rate", 2)
    ]


def test_a_repeated_key_is_refused_with_both_lines(load, errors):
    [error] = errors(load, CLEAN + "      max_usd_per_day: 200\n")
    assert (error.path, error.line) == ("evals.evaluators[0].max_usd_per_day", 15)
    assert "line 5" in error.message


def bomb(item):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join([f"a0: &a0 {item}", *levels])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("evals:\n\tevaluators: []\n", "line 2: YAML does not allow a tab"),
        ("evals:\n\xa0\xa0evaluators: []\n", "line 2: A non-breaking space"),
        ("a:\xa01\nb: 2\n", "line 1: A non-breaking space"),
        ("```yaml\nevals: {}\n```\n", "line 1: A Markdown fence"),
        ("evals:\n  evaluators: [\n", "line 3: Not valid YAML"),
        ("a: 1\nb: caf\xe9 au lait\n".encode("latin-1"), "line 2: Not UTF-8"),
        ("evals: {}\n---\nevals: {}\n", "line 3: A second document"),
        ("evals: !!python/object/apply:os.getcwd []", "Tags are not read"),
        ("evals: &a [*a]", "no finished anchor"),
        ("evals: {{ template }}", "A key must be plain text"),
        ("evals: {<<: 3}", "merges blocks"),
        ("- id: a\n", "Must be a block"),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        ("a: " + "[" * 900, "over 40 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "40 levels"),
        ("a: [" + "1," * 400_000 + "]", "Over 20,000 values"),
        (bomb("x"), "Over 20,000 values"),
        (bomb("x" * 200_000), "line 2: Over 20,000 values or 1,000,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_by_its_cause(load, errors, text, words):
    [error] = errors(load, text)
    assert words in str(error)


def test_a_missing_file_names_init(tmp_path):
    with pytest.raises(SetupError, match="venire init"):
        load_config(tmp_path / "venire.yaml")


def test_the_store_lies_beside_the_file_and_is_not_created(load, tmp_path):
    assert load("").plan.store == tmp_path / ".venire" / "venire.db"
    assert load("dashboard: {state_dir: kept}").plan.store == tmp_path / "kept" / "venire.db"
    assert [path.name for path in tmp_path.iterdir()] == ["venire.yaml"]


def test_a_given_store_replaces_postgres_and_its_egress(load, tmp_path):
    text = "store: {external: allow, url_env: DATABASE_URL}"
    assert load(text).plan.store.url_env == "DATABASE_URL"
    config = load(text, store=tmp_path / "a.db")
    assert (config.plan.store, config.egress_paths) == (tmp_path / "a.db", ())


def test_a_given_store_is_read_without_a_file_unless_one_was_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default, store = type(tmp_path)("venire.yaml"), tmp_path / "a.db"
    assert load_storage(default, store=store).store == store
    with pytest.raises(SetupError, match="There is no"):
        load_storage(default)
    with pytest.raises(SetupError, match="There is no"):
        load_storage(tmp_path / "typo.yaml", store=store)
