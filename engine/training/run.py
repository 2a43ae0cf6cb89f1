"""A whole training run: its budget, its held-out scores, saving and resuming."""

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from midspan.core.completion import Completer, Progress
from midspan.core.errors import MidspanError
from midspan.engine.adapter import Adapter
from midspan.engine.checkpoint import Checkpoint
from midspan.engine.presets import adapter_path, find_preset
from midspan.engine.routes import Hardware
from midspan.engine.sources import find_sources
from midspan.engine.training.corpus import Corpus, split_files
from midspan.engine.training.held_out import HeldOut, Score
from midspan.engine.training.holes import Excerpt
from midspan.engine.training.teacher import taught
from midspan.engine.training.trainer import EXCERPTS_PER_STEP, Trainer

SAVE_EVERY_S = 60
FIRST_SCORE_HOLES = 500
MAX_HOLES_BETWEEN_SCORES = 4000


@dataclass(frozen=True)
class Plan:
    paths: Sequence[Path]
    output: Path
    model: str = "small"
    adapter: str = "auto"
    """What to start from: the preset's own, `none`, or a file."""
    budget_s: float = math.inf
    budget_holes: float = math.inf
    rank: int = 16
    language_weights: Mapping[str, float] = field(default_factory=dict)
    held_out_holes: int = 100
    seed: int = 0
    device: str = "auto"
    threads: int = 0

    @property
    def state_path(self) -> Path:
        return self.output.with_name(f"{self.output.name}.resume")


@dataclass(frozen=True)
class Report:
    """The state of a run. Counts include earlier attempts at the same run."""

    holes: int
    fraction_done: float
    before: Score
    latest: Score
    training_loss: float | None = None


def train(plan: Plan, progress: Progress, teacher: Completer | None = None) -> Iterator[Report]:
    """Report after every step. The last report's `latest` scores the adapter that was written."""
    device = Hardware.probe(plan.device).best_device
    # On a CPU, excerpts side by side are faster than one after the other on all the threads.
    threads = plan.threads or torch.get_num_threads()
    workers = min(EXCERPTS_PER_STEP, threads) if device.type == "cpu" else 1
    torch.set_num_threads(threads // workers)
    try:
        with ThreadPoolExecutor(workers) as pool:
            yield from Run(plan, device, pool, progress, teacher).steps()
    finally:
        torch.set_num_threads(threads)


class Run:
    def __init__(
        self,
        plan: Plan,
        device: torch.device,
        pool: Executor,
        progress: Progress,
        teacher: Completer | None,
    ) -> None:
        self._plan, self._pool, self._teacher = plan, pool, teacher
        preset = find_preset(plan.model)
        start_path = adapter_path(preset, plan.adapter)
        check_output(plan, start_path)
        progress("Finding source files", None)
        training_files, held_out_files = split_files(find_sources(plan.paths))
        self._corpus = Corpus(training_files, plan.language_weights, plan.seed)
        held_out_corpus = Corpus(held_out_files, plan.language_weights, seed=0)

        self._base = base = Checkpoint.fetch(preset, progress)
        if base.layout.is_causal:
            raise MidspanError(f"{preset.name} is a causal model; train a masked or diffusion one")
        start = Adapter.read(start_path, base) if start_path else None
        progress(f"Loading {preset.name}", None)
        model, layout = base.build(device), base.layout
        progress(
            f"Scoring on {len(held_out_files)} held-out files; {len(training_files)} to train on",
            None,
        )
        self._held_out = HeldOut(model, layout, held_out_corpus, plan.held_out_holes, pool)

        if plan.state_path.exists():
            self._trainer, self._start = Trainer.from_state(plan.state_path, base, model, layout)
            return
        adapter = start.fitted_to(model) if start else Adapter.blank(model, plan.rank, plan.seed)
        self._trainer = Trainer(model, layout, adapter)
        position = self._trainer.position
        if position.corpus != self._corpus.fingerprint:
            position.corpus, position.excerpts, position.curve = self._corpus.fingerprint, 0, []
        self._start = {"seconds": position.seconds, "holes": position.holes}
        self._start["score"] = asdict(self._score())

    def steps(self) -> Iterator[Report]:
        position = self._trainer.position
        saved_at = time.monotonic()
        yield self._report()
        while self._report().fraction_done < 1:
            began = time.monotonic()
            loss = self._trainer.step(self._excerpt, self._pool)
            if self._is_score_due():
                self._score()
            position.seconds += time.monotonic() - began
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                self._trainer.save_state(self._plan.state_path, self._base, self._start)
                self._trainer.adapter.save(self._plan.output, self._base)
                saved_at = time.monotonic()
            yield self._report(loss)
        if position.curve[-1]["holes"] != position.holes:
            self._score()
        self._trainer.adapter.save(self._plan.output, self._base)
        self._plan.state_path.unlink(missing_ok=True)
        yield self._report()

    def _excerpt(self, number: int) -> Excerpt:
        excerpt = self._corpus.excerpt(number)
        return excerpt if self._teacher is None else taught(excerpt, self._teacher)

    def _is_score_due(self) -> bool:
        position = self._trainer.position
        scored_at = position.curve[-1]["holes"]
        ever_longer = max(3 * (scored_at - self._start["holes"]), FIRST_SCORE_HOLES)
        interval = min(ever_longer, MAX_HOLES_BETWEEN_SCORES)
        return bool(position.holes >= scored_at + interval)

    def _score(self) -> Score:
        position, score = self._trainer.position, self._held_out.score(self._trainer.adapter)
        earlier = [point for point in position.curve if point["holes"] < position.holes]
        position.curve = [*earlier, {"holes": position.holes, **asdict(score)}]
        return score

    def _report(self, training_loss: float | None = None) -> Report:
        plan, position = self._plan, self._trainer.position
        holes = position.holes - self._start["holes"]
        seconds = position.seconds - self._start["seconds"]
        latest = {key: value for key, value in position.curve[-1].items() if key != "holes"}
        done = min(1.0, max(holes / plan.budget_holes, seconds / plan.budget_s))
        return Report(holes, done, Score(**self._start["score"]), Score(**latest), training_loss)


def check_output(plan: Plan, start_path: Path | None) -> None:
    """Fail now rather than after an hour, and overwrite nothing by surprise."""
    output = plan.output
    continues = plan.state_path.exists() or (
        start_path and start_path.resolve() == output.resolve()
    )
    if output.exists() and not continues:
        raise MidspanError(
            f"{output} exists: choose another --output, or train it further with --adapter {output}"
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=output.parent):
        pass
