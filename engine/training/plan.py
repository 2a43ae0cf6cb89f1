"""What a training run is asked to do, and how far it has come."""

import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from midspan.core.errors import MidspanError
from midspan.engine.decoding.prompts import Layout
from midspan.engine.loading.download import Consent
from midspan.engine.loading.presets import is_adapter_file, user_path
from midspan.engine.models.causal_adapter import Arrays, read_with_card, write_with_card
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.documents import Document, read_documents, split_documents

DEFAULT_RANK = 16
SAVE_EVERY_S = 60


@dataclass(frozen=True)
class Plan:
    paths: Sequence[Path]
    output: Path
    model: str = "block-small"
    adapter: str = "auto"
    """What to start from: the preset's own, `none`, or a file."""
    learning_rate: float | None = None
    step_rows: int | None = None
    budget_s: float = math.inf
    budget_holes: float = math.inf
    rank: int | None = None
    language_weights: Mapping[str, float] = field(default_factory=dict)
    held_out_holes: int = 100
    held_out_percent: int = 5
    seed: int = 0
    device: str = "auto"
    threads: int = 0
    agrees_to: Consent = field(default=lambda question: True)
    """Asked before a large download."""
    layout: Layout | None = None
    """In place of the preset's."""
    files: Sequence[Document] = ()
    """In place of `paths`. A run may then be resumed on other files."""

    def split_files(self) -> tuple[list[Document], list[Document]]:
        """returns: the files to train on, and those held out"""
        files = self.files or read_documents(self.paths)
        found = {file.language for file in files}
        if absent := sorted(self.language_weights.keys() - found):
            raise MidspanError(
                f"--weight names {absent[0]}, and the files are {', '.join(sorted(found))}"
            )
        return split_documents(files, self.held_out_percent)

    @property
    def state_path(self) -> Path:
        return self.output.with_name(f"{self.output.name}.resume")

    @property
    def adapter_path(self) -> Path | None:
        return user_path(self.adapter).resolve() if is_adapter_file(self.adapter) else None

    def check_output(self, start_path: Path | None) -> None:
        """Fails now rather than after an hour. Only the file trained further may be replaced."""
        output, is_start = self.output, self.output.resolve() == start_path
        if output.exists() and not (is_start or self.state_path.exists()):
            raise MidspanError(
                f"{output} exists: choose another --output, "
                f"or train it further with --adapter {output}"
            )
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=output.parent):
            pass


@dataclass
class Position:
    """How far a run has come. An adapter's card keeps this for its last run."""

    batches: int = 0
    passes: int = 0
    holes: int = 0
    seconds: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)


class State:
    """A run's work so far. It starts as a killed run of the same command left it, or else empty."""

    def __init__(self, plan: Plan, base: Checkpoint, objective: str, columns: Sequence[str] = ()):
        """`columns` are those of a scorer's tables, which another release may not share."""
        self.plan, self._base, self._saved_at_s = plan, base, time.monotonic()
        identity = {
            "--objective": objective,
            "PATHS": sorted(str(path.resolve()) for path in plan.paths),
            "--adapter": str(plan.adapter_path or plan.adapter),
            "--rank": plan.rank or DEFAULT_RANK,
            "--weight": dict(plan.language_weights),
            "--held-out-holes": plan.held_out_holes,
            "--seed": plan.seed,
        }
        self.tensors: Arrays = {}
        self.notes: dict[str, Any] = {"identity": identity, "columns": columns, "position": {}}
        if plan.state_path.exists():
            tensors, card = read_with_card(plan.state_path, base)
            for name, value in ({"--objective": "drafting"} | card["notes"]["identity"]).items():
                if identity.get(name) != value:
                    raise MidspanError(
                        f"{plan.state_path} is from a run with {name} = {value}: "
                        "repeat that command, or choose another --output"
                    )
            if card["notes"].get("columns", []) == list(columns):
                self.tensors, self.notes = tensors, card["notes"]
        self.position = Position(**self.notes["position"])

    @property
    def fraction_done(self) -> float:
        plan, position = self.plan, self.position
        return min(1.0, max(position.holes / plan.budget_holes, position.seconds / plan.budget_s))

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() - self._saved_at_s > SAVE_EVERY_S

    def save(self, tensors: Arrays) -> None:
        card = {"version": 1, "notes": self.notes | {"position": asdict(self.position)}}
        write_with_card(self.plan.state_path, tensors, card, self._base)
        self._saved_at_s = time.monotonic()
