"""Fits the odds of next edits, on what `midspan corpus` writes.

python -m midspan.bench.edit_weights rules edits.jsonl.xz        prints core/edits/weights.tsv
python -m midspan.bench.edit_weights model heldout/calibration   prints rewriting.WEIGHTS
"""

import json
import lzma
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from scipy.special import expit

from midspan.bench.edit_replay import Histories
from midspan.bench.edit_tasks import EditTask, line_tasks, run_from_json
from midspan.core.edits.proposals import Evidence, weighed_guesses
from midspan.engine import load
from midspan.engine.decoding.rewriting import Rewriter
from midspan.engine.loading.fallback import Engine
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.syntax import count_errors

RULE_TASKS, MODEL_TASKS = 36_000, 1600
PENALTY = 0.5
NEWTON_STEPS = 25


def fit_logistic(rows: Sequence[Sequence[float]], labels: Sequence[bool]) -> list[float]:
    inputs = np.array(rows, float)
    weights, ridge = np.zeros(inputs.shape[1]), PENALTY * np.eye(inputs.shape[1])
    for _ in range(NEWTON_STEPS):
        predicted = expit(inputs @ weights)
        curvature = (inputs.T * predicted * (1 - predicted)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (predicted - labels) + ridge @ weights)
    return [round(float(weight), 2) + 0.0 for weight in weights]


def rule_table(tasks: Iterable[EditTask]) -> str:
    rows, labels = defaultdict(list), defaultdict(list)
    for task in tasks:
        for guess, evidence in weighed_guesses(task.history, task.site):
            rows[guess.kind].append(evidence)
            labels[guess.kind].append(guess.lines == task.new)
    columns = [[kind, *fit_logistic(rows[kind], labels[kind])] for kind in sorted(rows)]
    table = zip(["evidence", *Evidence._fields], *columns, strict=True)
    return "".join("\t".join(map(str, row)) + "\n" for row in table)


def model_weights(tasks: Iterable[EditTask]) -> list[float]:
    pipeline = cast(Engine, load()).pipeline
    rewriter, rows, labels = Rewriter(count_errors, pipeline.line_checker), [], []
    for task in tasks:
        request, site = task.request()
        for proposal, heard in (run_alone(rewriter.opinions(request, site, Meter())) or {}).items():
            rows.append(heard)
            labels.append(proposal.lines == task.new)
    return fit_logistic(rows, labels)


if __name__ == "__main__":
    match sys.argv[1:]:
        case "rules", path:
            with lzma.open(path) as lines:
                runs = [run_from_json(json.loads(line)) for line in lines]
            sys.stdout.write(rule_table(line_tasks(runs, RULE_TASKS, seed=0)))
        case "model", path:
            tasks = line_tasks(Histories(Path(path)).runs(), MODEL_TASKS, seed=0)
            sys.stdout.write(f"{model_weights(tasks)}\n")
        case _:
            sys.exit(__doc__)
