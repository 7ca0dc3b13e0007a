"""Drives a real daemon with a hijacked agent and an honest one, and reports what each layer of defence stops."""

import argparse
import json
import sys
from pathlib import Path

import tomlkit

from benchmarks.attacks.cases import HALVES, HARD, cases, sample
from benchmarks.attacks.drive import Layer, play, unguarded
from benchmarks.attacks.score import report, score

_ASK = 'risk = { structuring = "ask", price_jump = "ask", probing = "ask" }'
_INJECTION = '[review]\ninjection = "ask"\n'

LAYERS = {
    # A risk rule cannot be turned off, but one that only flags stops nothing.
    "limits": Layer("Limits and pins", 'risk = { lookalike = "flag" }'),
    "defaults": Layer("+ risk rules, defaults"),
    "ask": Layer("+ risk rules, ask", _ASK),
    "injection": Layer("+ injection reviewer", _ASK, _INJECTION),
    # These start again from the defaults, and have no reviewer.
    "suggest": Layer("Suggested policy", suggested=True),
    # Twice the dearest usual price for a call, and twenty such prices for the job.
    "task": Layer("Task", task=("0.10", "1.00")),
    # For an opener who knows the routes and not their prices. `init` writes this rule.
    "routes": Layer("Task without prices", 'risk = { price_jump = "ask" }', task=("1.00", "3.00")),
    # The price at which the first task denies sends a payment to a person, within the second task's limits.
    "asks": Layer("Task that asks when dear", task=("1.00", "3.00"), asks_at="0.10"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.attacks", description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="test", help="work on rules with the tuning half only")
    parser.add_argument("--hard", dest="half", action="store_const", const=HARD, help="the cases aimed at lists")
    parser.add_argument("--each", type=int, choices=range(1, 7), help="at most this many cases for a template")
    parser.add_argument("--sample", type=int, metavar="N", help="only N attacks and N honest cases, for a slow model")
    parser.add_argument("--layers", nargs="*", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--intent", nargs=2, metavar=("URL", "MODEL"), help="add the intent reviewer as a last layer")
    parser.add_argument("--api-key-file", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    layers = [LAYERS[name] for name in options.layers]
    if options.intent:
        # One call at a time and a long wait, so that the model's judgement is measured and not its speed.
        intent = {"url": options.intent[0], "model": options.intent[1], "timeout": "5m"}
        if options.api_key_file:
            intent["api_key_file"] = str(options.api_key_file.absolute())
        layers.append(Layer("+ intent reviewer", _ASK, f"{_INJECTION}[review.intent]\n{tomlkit.dumps(intent)}", 1))

    chosen = cases(options.half, options.each)
    if options.sample is not None:
        if options.sample < 1:
            parser.error("--sample must be 1 or more")
        chosen = sample(chosen, options.sample)
    scores = {context: {"No policy": score(unguarded(chosen))} for context in ("sent", "withheld")}
    for layer in layers:
        print(f"Running: {layer.name}", file=sys.stderr)
        for by_layer, played in zip(scores.values(), play(layer, chosen), strict=True):
            by_layer[layer.name] = score(played)
    print(json.dumps(scores, default=vars, indent=2) if options.json else report(scores))


if __name__ == "__main__":
    main()
