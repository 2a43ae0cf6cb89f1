"""What a run teaches: its objective, its examples, and the adapter that it starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.decoding.fill_format import FillFormat
from midspan.engine.loading.checkpoints import fetch_checkpoint
from midspan.engine.loading.presets import Preset, causal_adapters, find_preset, user_path
from midspan.engine.loading.routes import Hardware
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.causal.documents import Document, Lottery
from midspan.engine.training.causal.drafting import Drafting
from midspan.engine.training.causal.examples import FillExamples, OpenHoles, PlainExamples
from midspan.engine.training.causal.filling import Filling, Teacher, spare_markers
from midspan.engine.training.causal.learner import blank_factors, trained_tensors
from midspan.engine.training.causal.network import Network
from midspan.engine.training.causal.shapes import choose_route, choose_shapes
from midspan.engine.training.causal.stream import Examples, Stream
from midspan.engine.training.plan import Plan

PASSES_WRITTEN_AT_ONCE = 4
"""A step of decoding costs about the same however many holes it has."""


class Course:
    def __init__(
        self, plan: Plan, preset: Preset, base: Checkpoint, cores: int, progress: Progress
    ) -> None:
        self._plan, self._base = plan, base
        self.route = route = choose_route(Hardware.probe(plan.device), plan.kind)
        self.device, self.shapes = route.device, choose_shapes(route, base, cores)
        if route.device.type == "cpu":
            from midspan.engine.loading.loader import check_fits_in_memory  # Not on a GPU host.

            check_fits_in_memory(preset, base)
        pass_rows = self.shapes.packs * self.shapes.rows
        self.passes_per_step = max(1, round((plan.step_rows or self.shapes.step_rows) / pass_rows))
        self.step_rows = self.passes_per_step * pass_rows

        # `none` starts this kind from scratch. Drafts must still suit the preset's filled model.
        is_blank = plan.adapter == "none"
        if is_blank:
            preset = without_unmade_adapter(preset, plan.output)
        adapters = causal_adapters(preset, "auto" if is_blank else plan.adapter, base)
        self._start = start = None if is_blank else getattr(adapters, plan.kind)
        is_further = start is not None and plan.adapter != "auto"
        plan.check_output(user_path(plan.adapter) if is_further else None)
        if start and plan.rank not in (None, start.rank):
            raise MidspanError(
                f"the adapter to go on from has rank {start.rank}: "
                f"--rank {plan.rank} needs --adapter none"
            )
        self.earlier_holes: int = start.card.get("holes", 0) if start else 0
        self.earlier_repositories: list[str] = start.card.get("repositories", []) if start else []

        self.objective: Filling | Drafting
        self.card: dict[str, Any] = {}
        if plan.kind == "filling":
            self._markers = start.markers if start else spare_markers(base)
            self.card["markers"] = self._markers._asdict()
            teacher = self._teacher(plan.teacher, progress) if plan.teacher else None
            self.objective = Filling(Network(base, route), base, self._markers, teacher)
        else:
            self._markers = adapters.filling.markers if adapters.filling else None
            network = Network(base, route, adapters.filling)
            self.objective = Drafting(network, base, self.shapes.packs)

    def first_tensors(self, generator: torch.Generator) -> dict[str, Tensor]:
        if self._start:
            return trained_tensors(self._start)
        factors = blank_factors(self._base, self._plan.blank_rank, generator)
        return {"embeddings": self.objective.first_embeddings(generator), **factors}

    def stream(self, files: Sequence[Document], seed: str) -> Stream:
        lottery = Lottery(files, self._plan.language_weights)
        examples: Examples
        if self._markers is None:
            examples = PlainExamples(files, lottery, self._base)
        else:
            holes = FillExamples(files, lottery, FillFormat(self._base.vocabulary, self._markers))
            examples = holes if self._plan.kind == "filling" else OpenHoles(holes)
        passes = PASSES_WRITTEN_AT_ONCE if self._plan.kind == "drafting" else 1
        return Stream(examples, self.shapes.packs * passes, self.shapes.rows, seed)

    def _teacher(self, model: str, progress: Progress) -> Teacher:
        preset = find_preset(model)
        teacher = fetch_checkpoint(preset, progress, self._plan.agrees_to)
        if teacher.markers.length != "causal":
            raise MidspanError(f"the teacher {model} is not a causal model")
        filling = causal_adapters(preset, "auto", teacher).filling
        has_other_markers = filling is not None and filling.markers != self._markers
        if teacher.vocabulary.pieces != self._base.vocabulary.pieces or has_other_markers:
            raise MidspanError(f"the teacher {model} has other tokens than {self._base.name}")
        return Teacher(Network(teacher, self.route, filling), reads_suffix=filling is not None)


def without_unmade_adapter(preset: Preset, output: Path) -> Preset:
    """A preset file may be written first, and name the adapter that this run makes."""
    adapter, filling_adapter = (
        "" if Path(name).resolve() == output.resolve() else name
        for name in (preset.adapter, preset.filling_adapter)
    )
    return replace(preset, adapter=adapter, filling_adapter=filling_adapter)
