import sys
from typing import Annotated, Any, get_args

import typer

from venire.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, StoreOption
from venire.evidence.advice import Attempts, Graders, Oracle, Situation, Systems, advise

ORACLE = "What tells you that an answer is right?"
GRADERS = "How much can people grade: none of it, a sample, all of it, or all by an expert?"
SYSTEMS = "One system, two on the same cases (paired), or two on different cases (independent)?"
ATTEMPTS = "Does a case get a single try, or several of which all or any must succeed?"


def command(
    oracle: Annotated[Oracle | None, typer.Option(help=ORACLE)] = None,
    graders: Annotated[Graders | None, typer.Option(help=f"{GRADERS} Default: none.")] = None,
    systems: Annotated[Systems | None, typer.Option(help=f"{SYSTEMS} Default: one.")] = None,
    attempts: Annotated[Attempts | None, typer.Option(help=f"{ATTEMPTS} Default: single.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    store: StoreOption = None,
) -> None:
    """Say which evaluator and metric suit a test set.

    Without --oracle it asks. For a test set with several kinds of oracle, run it once for each.
    It reads neither the configuration nor the store.
    """
    from venire.cli.output import print_json
    from venire.cli.printing.advice import print_advice

    if oracle:
        situation = Situation(oracle, graders or "none", systems or "one", attempts or "single")
    else:
        situation = Situation(
            _ask(ORACLE, Oracle),
            graders or _ask(GRADERS, Graders, "none"),
            systems or _ask(SYSTEMS, Systems, "one"),
            attempts or _ask(ATTEMPTS, Attempts, "single"),
        )
    (print_json if as_json else print_advice)(advise(situation))


def _ask(question: str, kind: object, default: str | None = None) -> Any:
    from venire.cli.output import warn
    from venire.core import SetupError

    choices = get_args(kind)
    listed = ", ".join(choices)
    if not (sys.stdin and sys.stdin.isatty()):
        raise SetupError(
            f"advise has no terminal to ask its questions on. Pass --oracle ({listed}) and, "
            "where they apply, --graders, --systems and --attempts."
        )
    warn(question)
    while (answer := typer.prompt(f"({listed})", default, err=True).strip().lower()) not in choices:
        warn("Type one of the words in brackets.")
    return answer
