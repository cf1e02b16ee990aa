"""Prints the advice for a test set, and the rules that led to it."""

import json

from venire.cli.output import say
from venire.evidence.advice import EXPERT, HUMAN, Advice


def print_advice(advice: Advice) -> None:
    say("Rules")
    for step in advice.trace:
        clause = f": applies only if {step.stopped_at}" if step.stopped_at else ""
        say(f"  {step.rule} {step.result}{clause}")
    say("Ruled out")
    for option in advice.inadmissible:
        say(f"  {option.evaluator}: {option.why}")
    say()
    checked = [f"{name} (once checked against people's labels)" for name in advice.conditional]
    say(f"Admissible: {', '.join([*advice.admissible, *checked]) or 'none'}")
    say(f"Evaluator:  {advice.evaluator or 'none fits'}")
    heading = "Evidence:  " if advice.evaluator else "Instead:   "
    say(f"{heading} {', '.join(advice.evidence) or 'none needed'}")
    say(f"Metric:     {advice.metric}")
    if advice.entry:
        say(f"Configure:  evals: {{evaluators: [{json.dumps(advice.entry)}]}}")
    if advice.evaluator in (HUMAN, EXPERT):
        say("Input:      only the graded rows, each with a `label` of pass or fail")
    for step_before in advice.first:
        say(f"First:      {step_before}")
    say(f"Command:    {advice.command}")
