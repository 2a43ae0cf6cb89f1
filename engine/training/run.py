"""Training a drafting adapter: the schedule, held-out scores, and what is written."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import torch

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import TooLargeError, fetch_checkpoint
from midspan.engine.loading.presets import (
    AUTOMATIC,
    Preset,
    causal_adapters,
    find_preset,
    model_for_adapter,
)
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import BackendConfig, Hardware
from midspan.engine.training import drafting
from midspan.engine.training.documents import credited
from midspan.engine.training.examples import Examples, Packs
from midspan.engine.training.learner import Learner, blank_state, state_of
from midspan.engine.training.network import DeviceConfig, Network, choose_config
from midspan.engine.training.plan import DEFAULT_RANK, Plan, State

SCORES_PER_RUN = 5
WARM_UP_STEPS = 30
STEADY_SHARE = 0.2
"""After this share of the budget, the learning rate falls in a straight line to nothing."""
RATE_PER_ROOT_ROW = 2.2e-5
"""The default peak rate grows with the square root of a step's rows: 4e-3 on a GPU."""


class Report(NamedTuple):
    """Its counts include earlier attempts at the same run."""

    holes: int
    fraction_done: float
    before: drafting.Score
    latest: drafting.Score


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
    preset = replace(preset, layout=plan.layout or preset.layout)
    builder = CausalBuilder(base, preset, first_adapters(plan, preset, base))
    hardware, threads = Hardware.probe(plan.device), torch.get_num_threads()
    # On a card, `choose_config` fits the batches to the memory.
    in_float32 = BackendConfig("cpu")
    if not hardware.card and (shortage := hardware.memory_shortage(in_float32, base.parameters)):
        raise TooLargeError(shortage)
    torch.set_num_threads(plan.threads or threads)
    try:
        yield from Run(plan, builder, choose_config(hardware, base), progress).steps()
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
    plan.check_output(plan.adapter_path if start else None)
    return adapters


class Run:
    def __init__(
        self, plan: Plan, builder: CausalBuilder, config: DeviceConfig, progress: Progress
    ) -> None:
        base, (start, filling) = builder.checkpoint, builder.adapters
        self._plan, self._state = plan, State(plan, base, "drafting")
        self._position, notes = self._state.position, self._state.notes
        progress("Reading source files", None)
        training, held_out = plan.split_files()
        progress(f"Loading {builder.preset.name}", None)
        self._network, rank = Network(base, config, filling), plan.rank or DEFAULT_RANK
        first = state_of(start) if start else blank_state(base, rank, plan.seed)
        self._learner = Learner(self._state.tensors or first, config.device)

        pass_rows = config.packs_per_pass * config.rows_per_pack
        step_rows = plan.step_rows or config.default_step_rows
        self._passes_per_step = max(1, round(step_rows / pass_rows))
        default_rate = RATE_PER_ROOT_ROW * (self._passes_per_step * pass_rows) ** 0.5
        self._peak_rate = plan.learning_rate or default_rate

        card = start.card if start else {}
        # The resume file keeps this count, since a run may overwrite the adapter it began with.
        self._earlier_holes: int = notes.setdefault("earlier_holes", card.get("holes", 0))
        self._repositories = sorted({*card.get("repositories", []), *credited(training)})

        progress(f"Scoring on {len(held_out)} held-out files; {len(training)} to train on", None)
        setting = plan.language_weights, base, builder.format, config
        self._examples = Examples(training, *setting, f"{plan.seed}:{self._earlier_holes}")
        scored, self._held_out = Examples(held_out, *setting, "held out"), list[Packs]()
        while sum(packs.has_hole.sum() for packs in self._held_out) < plan.held_out_holes:
            self._held_out.append(scored[len(self._held_out)])
        # Files may have been edited since a kill, and scores on other holes cannot be compared.
        digest = hashlib.sha256(b"".join(packs.tokens.tobytes() for packs in self._held_out))
        if notes.get("held_out") != digest.hexdigest():
            notes["held_out"], self._position.curve = digest.hexdigest(), []
            self._score()

    def steps(self) -> Iterator[Report]:
        state, position = self._state, self._position
        yield self._report()
        batches = self._examples.starting_at(position.batches)
        while (done_before := state.fraction_done) < 1:
            began = time.monotonic()
            self._learn_from(next(batches))
            # Compiling, in the first batch, is not charged to the budget.
            if position.batches > 1 or not self._network.config.compiles:
                position.seconds += time.monotonic() - began
            scores_due = int(SCORES_PER_RUN * state.fraction_done)
            if int(SCORES_PER_RUN * done_before) < scores_due < SCORES_PER_RUN:
                self._score()
            if state.is_save_due:
                self._save_adapter()
                state.save(self._learner.state())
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
                cooling = (1 - self._state.fraction_done) / (1 - STEADY_SHARE)
                self._learner.step(self._peak_rate * min(1.0, steps / WARM_UP_STEPS, cooling))
        position.batches += 1
        position.holes += int(packs.has_hole.sum())

    def _score(self) -> None:
        score = drafting.score(self._network, self._learner.tensors, self._held_out)
        self._position.curve.append({"holes": self._position.holes, "score": score._asdict()})

    def _save_adapter(self) -> None:
        card = {
            "holes": self._earlier_holes + self._position.holes,
            "repositories": self._repositories,
            "last_run": asdict(self._position),
        }
        self._learner.adapter(card).save(self._plan.output, self._network.base)

    def _report(self) -> Report:
        before, latest = (drafting.Score(**self._position.curve[end]["score"]) for end in (0, -1))
        return Report(self._position.holes, self._state.fraction_done, before, latest)
