"""Fits the odds of next edits on the commits of a folder of git repositories.

python -m midspan.engine.training.edit_weights rules FOLDER   prints core/edits/weights.tsv
python -m midspan.engine.training.edit_weights model FOLDER   prints rewriting.WEIGHTS
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from midspan.core.completion import Trigger
from midspan.core.edits.candidates import candidates
from midspan.core.edits.proposals import Evidence, weighed_guesses
from midspan.core.edits.question import Rewrite
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.search import Author, edit_requests
from midspan.core.edits.vetoes import is_harmless
from midspan.engine.decoding.rewriting import Rewriter
from midspan.engine.loading.automatic_model import load_engine
from midspan.engine.loading.options import Options
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.syntax import count_errors
from midspan.engine.training.edit_tasks import EditTask, line_tasks, public_runs, repositories_in

Floats = NDArray[np.float64]

COMMITS, MODEL_TASKS = 3000, 800
NEWTON_STEPS = 25
KIND_SCALE = 0.3
"""Each kind of guess has its own weights on top of shared ones. A small scale keeps them small."""


def fit_logistic(inputs: Floats, labels: Sequence[bool], importance: Floats) -> Floats:
    """`inputs` is [examples, features]. The weights have a unit Gaussian prior."""
    weights = np.zeros(inputs.shape[1])
    for _ in range(NEWTON_STEPS):
        predicted, weighted = expit(inputs @ weights), inputs.T * importance / importance.mean()
        curvature = (weighted * predicted * (1 - predicted)) @ inputs + np.eye(len(weights))
        weights -= np.linalg.solve(curvature, weighted @ (predicted - labels) + weights)
    return weights


def rule_table(files: Sequence[Sequence[tuple[str, Evidence, bool]]]) -> str:
    """From each file's guesses: their kind, their evidence and whether the commit made them."""
    kinds, evidence, labels = zip(*(guess for file in files for guess in file), strict=True)
    names, shared = sorted({*kinds}), np.array(evidence, float)
    own = [KIND_SCALE * shared * (np.array(kinds) == name)[:, None] for name in names]
    # The guesses in one file are much alike, so each counts for less where there are many.
    importance = np.array([len(file) ** -0.5 for file in files for _ in file])
    fitted = fit_logistic(np.hstack([shared, *own]), labels, importance).reshape(len(names) + 1, -1)
    values = (fitted[0] + KIND_SCALE * fitted[1:]).T.round(2) + 0.0
    rows = [("evidence", *names), *zip(Evidence._fields, *values.T, strict=True)]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def guesses_in(task: EditTask) -> Iterator[tuple[str, Evidence, bool]]:
    scene = task.scene()
    page, recent = scene.page, RecentEdits(task.history, [scene.page])
    for line in {scene.line or 0, *(at for _, at in candidates(recent))}:
        for guess, evidence in weighed_guesses(recent, page, line):
            if is_harmless(recent, page, change := page.change(line, guess.lines)):
                yield guess.kind, evidence, scene.is_part_of_commit(change)


def model_weights(tasks: Iterable[EditTask]) -> list[float]:
    rewriter = Rewriter(count_errors, load_engine(Options()).pipeline.edit_model)
    rows, labels = [], []
    for task in tasks:
        scene = task.scene()
        asked = edit_requests(task.history, [scene.page], Trigger.AUTOMATIC, 1, [Author.RULES])
        for request, read in asked:
            assert request.next_edit
            for index, site in enumerate(request.next_edit.sites[:2]):
                opinions = run_alone(rewriter.opinions(request, site, Meter()))
                for proposal, row in opinions.items():
                    if found := read(Rewrite(index, proposal.lines)):
                        rows.append(row)
                        labels.append(scene.is_part_of_commit(found.change))
    return [round(w, 2) for w in fit_logistic(np.array(rows), labels, np.ones(len(rows))).tolist()]


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("rules", "model"):
        sys.exit(__doc__)
    runs, _ = public_runs(repositories_in(Path(sys.argv[2])), COMMITS)
    tasks = line_tasks(runs, sys.maxsize if sys.argv[1] == "rules" else MODEL_TASKS, 0)
    # A file's two tasks have one history, and the one whose line changed is kept.
    files = {(one.commit, one.path): one for one in sorted(tasks, key=lambda t: t.new is not None)}
    if sys.argv[1] == "rules":
        sys.stdout.write(rule_table([[*guesses_in(one)] for one in files.values()]))
    else:
        sys.stdout.write(f"{model_weights(files.values())}\n")
