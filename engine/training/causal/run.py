"""A whole run on a causal model: its budget, its schedule, held-out scores, saving and resuming."""

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.loading.presets import Preset
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.causal.course import Course
from midspan.engine.training.causal.documents import (
    Document,
    fingerprint,
    read_documents,
    repositories_of,
    split_documents,
)
from midspan.engine.training.causal.learner import Learner
from midspan.engine.training.plan import Plan
from midspan.engine.training.report import Report, Score

SAVE_EVERY_S = 60
SCORES = 5
WARM_UP_STEPS = 30
STEADY_SHARE = 0.2
"""Of the budget. Then the rate falls in a straight line to nothing."""
RATE_PER_ROOT_ROW = 2.2e-5
"""The default peak rate grows with the square root of a step's rows: 4e-3 on a GPU."""


@dataclass
class Position:
    """How far this run has gone. The adapter's card keeps it."""

    batches: int = 0
    passes: int = 0
    holes: int = 0
    seconds: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)


def train(plan: Plan, preset: Preset, base: Checkpoint, progress: Progress) -> Iterator[Report]:
    progress("Reading source files", None)
    training, held_out = split_documents(read_documents(plan.paths))
    plan.check_weights({file.language for file in training + held_out})
    progress(f"Loading {preset.name}", None)
    course = Course(plan, preset, base, os.cpu_count() or 1, progress)
    counts = len(held_out), len(training)
    progress("Scoring on {} held-out files; {} to train on".format(*counts), None)
    return Run(plan, base, course, training, held_out).steps()


class Run:
    def __init__(
        self,
        plan: Plan,
        base: Checkpoint,
        course: Course,
        training: list[Document],
        held_out: list[Document],
    ) -> None:
        self._plan, self._base, self._course = plan, base, course
        held_out_batches = course.stream(held_out, "held out").held_out(plan.held_out_holes)
        self._held_out = [batch.packs for batch in held_out_batches]
        if plan.state_path.exists():
            self._learner, self._notes = Learner.from_state(plan.state_path, base, course.device)
            plan.check_resumes(self._notes["identity"])
        else:
            start = course.first_tensors(torch.Generator().manual_seed(plan.seed % 2**64))
            self._learner, self._notes = Learner(start, course.device), {"identity": plan.identity}
        # Kept in the state, since the adapter that was gone on from may be the output too.
        self._earlier_holes: int = self._notes.setdefault("earlier_holes", course.earlier_holes)
        self._stream = course.stream(training, f"{plan.seed}:{self._earlier_holes}")
        self._repositories = sorted({*course.earlier_repositories, *repositories_of(training)})
        self._position = Position(**self._notes.get("position", {}))
        # Files may have been edited since a kill, and scores on other holes cannot be compared.
        if self._notes.get("held_out") != (files := fingerprint(held_out)):
            self._notes["held_out"], self._position.curve = files, []
            self._score()

    def steps(self) -> Iterator[Report]:
        position, saved_at = self._position, time.monotonic()
        yield self._report()
        batches = self._stream.starting_at(position.batches, self._course.shapes.workers)
        while (done_before := self._fraction_done) < 1:
            began, batch = time.monotonic(), next(batches)
            losses = self._course.objective.losses(
                self._learner.tensors, batch.packs, position.batches
            )
            for loss in losses:
                (loss / self._course.passes_per_step).backward()
                self._finish_pass()
            position.batches += 1
            position.holes += batch.holes
            if position.batches > 1 or not self._course.route.compiles:
                position.seconds += time.monotonic() - began
            if int(SCORES * done_before) < int(SCORES * self._fraction_done) < SCORES:
                self._score()
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                self._save_adapter()
                notes = self._notes | {"position": asdict(position)}
                self._learner.save_state(self._plan.state_path, self._base, notes)
                saved_at = time.monotonic()
            yield self._report()
        if position.passes < self._course.passes_per_step:
            raise MidspanError(
                "the budget ended before the first step: raise it, or lower --step-tokens"
            )
        self._score()
        self._save_adapter()
        self._plan.state_path.unlink(missing_ok=True)
        yield self._report()

    def _finish_pass(self) -> None:
        course, position = self._course, self._position
        position.passes += 1
        steps, passes_left = divmod(position.passes, course.passes_per_step)
        if not passes_left:
            peak = self._plan.learning_rate or RATE_PER_ROOT_ROW * course.step_rows**0.5
            cooling = (1 - self._fraction_done) / (1 - STEADY_SHARE)
            self._learner.step(peak * min(1.0, steps / WARM_UP_STEPS, cooling))

    @property
    def _fraction_done(self) -> float:
        return self._plan.fraction_done(self._position.holes, self._position.seconds)

    def _score(self) -> None:
        score = self._course.objective.score(self._learner.tensors, self._held_out)
        self._position.curve.append({"holes": self._position.holes, "score": asdict(score)})

    def _save_adapter(self) -> None:
        course, position = self._course, self._position
        card = {
            "holes": self._earlier_holes + position.holes,
            "repositories": self._repositories,
            "last_run": asdict(position),
        }
        adapter = self._learner.adapter(self._plan.kind, course.card | card)
        adapter.save(self._plan.output, self._base)

    def _report(self) -> Report:
        position, answers = self._position, self._course.objective.answers
        before, latest = (Score(**position.curve[end]["score"]) for end in (0, -1))
        return Report(position.holes, self._fraction_done, before, latest, answers=answers)
