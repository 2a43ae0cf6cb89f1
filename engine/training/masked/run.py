"""A whole training run: its budget, its held-out scores, saving and resuming."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import torch

from midspan.core.completion import Completer, Progress, Request
from midspan.core.languages import language_of
from midspan.engine.loading.loader import Loader, check_fits_in_memory
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import Preset, adapter_path
from midspan.engine.loading.routes import Hardware
from midspan.engine.masked.window import Layout
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.masked_adapter import Adapter
from midspan.engine.training.masked.corpus import Corpus, split_files
from midspan.engine.training.masked.held_out import HeldOut
from midspan.engine.training.masked.holes import Excerpt
from midspan.engine.training.masked.teacher import taught
from midspan.engine.training.masked.trainer import EXCERPTS_PER_STEP, Trainer
from midspan.engine.training.plan import Plan
from midspan.engine.training.report import Report, Score
from midspan.engine.training.sources import find_sources

SAVE_EVERY_S = 60
FIRST_SCORE_HOLES = 500
MAX_HOLES_BETWEEN_SCORES = 4000
FIGURES = ("loss", "token_accuracy", "exact")


def train(plan: Plan, preset: Preset, base: Checkpoint, progress: Progress) -> Iterator[Report]:
    device = Hardware.probe(plan.device).best_device
    # On a CPU, excerpts side by side are faster than one after the other on all the threads.
    threads = plan.threads or torch.get_num_threads()
    workers = min(EXCERPTS_PER_STEP, threads) if device.type == "cpu" else 1
    torch.set_num_threads(threads // workers)
    try:
        with ThreadPoolExecutor(workers) as pool:
            yield from Run(plan, preset, base, device, pool, progress).steps()
    finally:
        torch.set_num_threads(threads)


class Run:
    def __init__(
        self,
        plan: Plan,
        preset: Preset,
        base: Checkpoint,
        device: torch.device,
        pool: Executor,
        progress: Progress,
    ) -> None:
        self._plan, self._base, self._pool = plan, base, pool
        start_path = adapter_path(preset, plan.adapter)
        plan.check_output(start_path)
        progress("Finding source files", None)
        files = find_sources(plan.paths)
        training_files, held_out_files = split_files(files)
        plan.check_weights({language_of(path) for path in files})
        self._corpus = Corpus(training_files, plan.language_weights, plan.seed)
        held_out_corpus = Corpus(held_out_files, plan.language_weights, seed=0)

        if device.type == "cpu":
            check_fits_in_memory(preset, base)
        start = Adapter.read(start_path, base) if start_path else None
        self._teacher, self._notice = load_teacher(plan, progress)
        progress(f"Loading {preset.name}", None)
        model = base.build(device)
        layout = Layout.of(base, preset.prefix_tokens, preset.suffix_tokens)
        progress(
            f"Scoring on {len(held_out_files)} held-out files; {len(training_files)} to train on",
            None,
        )
        self._held_out = HeldOut(model, layout, held_out_corpus, plan.held_out_holes, pool)

        if plan.state_path.exists():
            self._trainer, self._start = Trainer.from_state(plan.state_path, base, model, layout)
            plan.check_resumes(self._start.get("identity", {}))
        else:
            first = (
                start.fitted_to(model)
                if start
                else Adapter.blank(model, plan.blank_rank, plan.seed)
            )
            self._trainer = Trainer(model, layout, first)
            position = self._trainer.position
            if position.corpus != self._corpus.fingerprint:
                position.corpus, position.excerpts, position.curve = self._corpus.fingerprint, 0, []
            self._start = {"seconds": position.seconds, "holes": position.holes}
            self._start["identity"] = plan.identity
        # Files may have been edited since a kill, and scores on other holes cannot be compared.
        if self._start.get("held_out") != held_out_corpus.fingerprint:
            self._start |= {"held_out": held_out_corpus.fingerprint, "score": self._score()}

    def steps(self) -> Iterator[Report]:
        position = self._trainer.position
        saved_at = time.monotonic()
        yield self._report()
        while self._report().fraction_done < 1:
            began = time.monotonic()
            self._trainer.step(self._excerpt, self._pool)
            if self._is_score_due():
                self._score()
            position.seconds += time.monotonic() - began
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                self._trainer.save_state(self._plan.state_path, self._base, self._start)
                self._trainer.adapter.save(self._plan.output, self._base)
                saved_at = time.monotonic()
            yield self._report()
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

    def _score(self) -> dict[str, float]:
        position, score = self._trainer.position, self._held_out.score(self._trainer.adapter)
        figures = {name: getattr(score, name) for name in FIGURES}
        earlier = [point for point in position.curve if point["holes"] < position.holes]
        position.curve = [*earlier, {"holes": position.holes, **figures}]
        return figures

    def _report(self) -> Report:
        plan, position = self._plan, self._trainer.position
        holes = position.holes - self._start["holes"]
        seconds = position.seconds - self._start["seconds"]
        points = self._start["score"], position.curve[-1]
        before, latest = (Score(one["loss"], one["token_accuracy"], one["exact"]) for one in points)
        return Report(holes, plan.fraction_done(holes, seconds), before, latest, self._notice)


def load_teacher(plan: Plan, progress: Progress) -> tuple[Completer | None, str]:
    """And its notice. It gets a worker's threads: any other count would change theirs too."""
    if plan.teacher is None:
        return None, ""
    options = Options(
        plan.teacher,
        device=plan.device,
        threads=torch.get_num_threads(),
        patches=False,
        agrees_to=plan.agrees_to,
    )
    teacher = Loader(options, progress).load()
    return teacher, teacher.complete(Request("x = ")).notice
