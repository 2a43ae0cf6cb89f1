"""A whole training run: its budget, its schedule, held-out scores, saving and resuming."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.decoding.prompts import Format
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import TooLargeError, fetch_checkpoint
from midspan.engine.loading.presets import (
    AUTOMATIC,
    Preset,
    causal_adapters,
    find_preset,
    model_for_adapter,
    user_path,
)
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import BackendConfig, Hardware
from midspan.engine.training import drafting
from midspan.engine.training.device_config import choose_config
from midspan.engine.training.documents import Document
from midspan.engine.training.examples import Examples
from midspan.engine.training.learner import Learner, blank_tensors, trained_tensors
from midspan.engine.training.network import Network
from midspan.engine.training.packs import Packs
from midspan.engine.training.plan import DEFAULT_RANK, Plan
from midspan.engine.training.report import Report, Score

SAVE_EVERY_S = 60
SCORES_PER_RUN = 5
WARM_UP_STEPS = 30
STEADY_SHARE = 0.2
"""After this share of the budget, the learning rate falls in a straight line to nothing."""
RATE_PER_ROOT_ROW = 2.2e-5
"""The default peak rate grows with the square root of a step's rows: 4e-3 on a GPU."""


def train(plan: Plan, progress: Progress) -> Iterator[Report]:
    """Reports after every batch. The last report's `latest` scores the adapter that was written."""
    preset = find_preset(model_for_adapter(plan.adapter) if plan.model == AUTOMATIC else plan.model)
    progress(f"Finding {preset.name}", None)
    base = fetch_checkpoint(preset, progress, plan.agrees_to)
    if not base.is_causal:
        raise MidspanError(
            f"{preset.name} is a masked model, and only causal models can be trained now: "
            "use --model block-small. Adapters that you trained earlier still load"
        )
    adapters = first_adapters(plan, preset, base)
    hardware = Hardware.probe(plan.device)
    config = choose_config(hardware, base)
    # On a card, `choose_config` has fitted the batches to the memory.
    in_float32 = BackendConfig("cpu")
    if not hardware.card and (shortage := hardware.memory_shortage(in_float32, base.parameters)):
        raise TooLargeError(shortage)
    progress("Reading source files", None)
    training, held_out = plan.split_files()
    prompts = CausalBuilder(
        base, replace(preset, layout=plan.layout or preset.layout), adapters
    ).format
    threads = torch.get_num_threads()
    torch.set_num_threads(plan.threads or threads)
    try:
        progress(f"Loading {preset.name}", None)
        network = Network(base, config, adapters.filling)
        progress(f"Scoring on {len(held_out)} held-out files; {len(training)} to train on", None)
        yield from Run(plan, network, adapters, prompts, training, held_out).steps()
    except torch.OutOfMemoryError as error:
        raise MidspanError(
            f"the card has too little free memory to train {preset.name}: close other programs"
        ) from error
    finally:
        torch.set_num_threads(threads)


def first_adapters(plan: Plan, preset: Preset, base: Checkpoint) -> Adapters:
    """The drafting adapter to train further, and the filling adapter whose text it drafts."""
    if plan.adapter == "none":
        # A preset file may be written first, and name the adapter that this run will make.
        if Path(preset.adapter).resolve() == plan.output.resolve():
            preset = replace(preset, adapter="")
        adapters = Adapters(filling=causal_adapters(preset, "auto", base).filling)
    else:
        adapters = causal_adapters(preset, plan.adapter, base)
    start = adapters.drafting
    if start and plan.rank not in (None, start.rank):
        raise MidspanError(
            f"the adapter has rank {start.rank}: --rank {plan.rank} needs --adapter none"
        )
    plan.check_output(user_path(plan.adapter) if start and plan.adapter != "auto" else None)
    return adapters


@dataclass
class Position:
    """How far this run has gone. The adapter's card keeps it."""

    batches: int = 0
    passes: int = 0
    holes: int = 0
    seconds: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)


class Run:
    def __init__(
        self,
        plan: Plan,
        network: Network,
        adapters: Adapters,
        prompts: Format,
        training: list[Document],
        held_out: list[Document],
    ) -> None:
        self._plan, self._network = plan, network
        base, config, start = network.base, network.config, adapters.drafting
        pass_rows = config.packs_per_pass * config.rows_per_pack
        step_rows = plan.step_rows or config.default_step_rows
        self._passes_per_step = max(1, round(step_rows / pass_rows))
        default_rate = RATE_PER_ROOT_ROW * (self._passes_per_step * pass_rows) ** 0.5
        self._peak_rate = plan.learning_rate or default_rate

        if plan.state_path.exists():
            self._learner, self._notes = Learner.from_state(plan.state_path, base, config.device)
            plan.check_resumes(self._notes["identity"])
        else:
            rank = plan.rank or DEFAULT_RANK
            tensors = trained_tensors(start) if start else blank_tensors(base, rank, plan.seed)
            self._learner = Learner(tensors, config.device)
            self._notes = {"identity": plan.identity}
        self._position = Position(**self._notes.get("position", {}))
        card = start.card if start else {}
        # The resume file keeps this count, since a run may overwrite the adapter it began with.
        self._earlier_holes: int = self._notes.setdefault("earlier_holes", card.get("holes", 0))
        # A corpus's repositories are credited. The user's own folders are private.
        public = {file.repo for file in training if not Path(file.repo).is_absolute()}
        self._repositories = sorted({*card.get("repositories", []), *public})

        weights, seed = plan.language_weights, f"{plan.seed}:{self._earlier_holes}"
        self._examples = Examples(training, weights, base, prompts, config, seed)
        scored = Examples(held_out, weights, base, prompts, config, "held out")
        self._held_out: list[Packs] = []
        while sum(packs.has_hole.sum() for packs in self._held_out) < plan.held_out_holes:
            self._held_out.append(scored[len(self._held_out)])
        # Files may have been edited since a kill, and scores on other holes cannot be compared.
        digest = hashlib.sha256(b"".join(packs.tokens.tobytes() for packs in self._held_out))
        if self._notes.get("held_out") != digest.hexdigest():
            self._notes["held_out"], self._position.curve = digest.hexdigest(), []
            self._score()

    def steps(self) -> Iterator[Report]:
        position, saved_at = self._position, time.monotonic()
        yield self._report()
        batches = self._examples.starting_at(position.batches)
        while (done_before := self._fraction_done) < 1:
            began = time.monotonic()
            self._learn_from(next(batches))
            # Compiling, in the first batch, is not charged to the budget.
            if position.batches > 1 or not self._network.config.compiles:
                position.seconds += time.monotonic() - began
            scores_due = int(SCORES_PER_RUN * self._fraction_done)
            if int(SCORES_PER_RUN * done_before) < scores_due < SCORES_PER_RUN:
                self._score()
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                self._save_adapter()
                notes = self._notes | {"position": asdict(position)}
                self._learner.save_state(self._plan.state_path, self._network.base, notes)
                saved_at = time.monotonic()
            yield self._report()
        if position.passes < self._passes_per_step:
            raise MidspanError(
                "the budget ended before the first step: raise it, or lower --step-tokens"
            )
        self._score()
        self._save_adapter()
        self._plan.state_path.unlink(missing_ok=True)
        yield self._report()

    def _learn_from(self, packs: Packs) -> None:
        position = self._position
        for loss in drafting.losses(self._network, self._learner.tensors, packs, position.batches):
            (loss / self._passes_per_step).backward()
            position.passes += 1
            steps, passes_left = divmod(position.passes, self._passes_per_step)
            if not passes_left:
                cooling = (1 - self._fraction_done) / (1 - STEADY_SHARE)
                self._learner.step(self._peak_rate * min(1.0, steps / WARM_UP_STEPS, cooling))
        position.batches += 1
        position.holes += int(packs.has_hole.sum())

    @property
    def _fraction_done(self) -> float:
        return self._plan.fraction_done(self._position.holes, self._position.seconds)

    def _score(self) -> None:
        score = drafting.score(self._network, self._learner.tensors, self._held_out)
        self._position.curve.append({"holes": self._position.holes, "score": asdict(score)})

    def _save_adapter(self) -> None:
        card = {
            "holes": self._earlier_holes + self._position.holes,
            "repositories": self._repositories,
            "last_run": asdict(self._position),
        }
        self._learner.adapter(card).save(self._plan.output, self._network.base)

    def _report(self) -> Report:
        before, latest = (Score(**self._position.curve[end]["score"]) for end in (0, -1))
        return Report(self._position.holes, self._fraction_done, before, latest)
