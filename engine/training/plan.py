"""What a training run is asked to do, and the checks that need no model."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from midspan.core.errors import MidspanError
from midspan.engine.decoding.prompts import Layout
from midspan.engine.loading.download import Consent
from midspan.engine.loading.presets import is_adapter_file, user_path
from midspan.engine.training.documents import (
    HELD_OUT_PERCENT,
    Document,
    read_documents,
    split_documents,
)

DEFAULT_RANK = 16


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
    held_out_percent: int = HELD_OUT_PERCENT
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

    def fraction_done(self, holes: int, seconds: float) -> float:
        return min(1.0, max(holes / self.budget_holes, seconds / self.budget_s))

    @property
    def state_path(self) -> Path:
        return self.output.with_name(f"{self.output.name}.resume")

    @property
    def identity(self) -> dict[str, object]:
        """What a resumed run must share with the killed one, under the command line's names."""
        is_file = is_adapter_file(self.adapter)
        return {
            "PATHS": sorted(str(path.resolve()) for path in self.paths),
            "--adapter": str(user_path(self.adapter).resolve()) if is_file else self.adapter,
            "--rank": self.rank or DEFAULT_RANK,
            "--weight": dict(self.language_weights),
            "--held-out-holes": self.held_out_holes,
            "--seed": self.seed,
        }

    def check_resumes(self, killed: Mapping[str, object]) -> None:
        """`killed` is the `identity` of the run that left the state."""
        for name, value in killed.items():
            if self.identity.get(name) != value:
                raise MidspanError(
                    f"{self.state_path} is from a run with {name} = {value}: "
                    "repeat that command, or choose another --output"
                )

    def check_output(self, start_path: Path | None) -> None:
        """Fails now rather than after an hour. Only the adapter trained further may be replaced."""
        output = self.output
        is_start = start_path is not None and start_path.resolve() == output.resolve()
        if output.exists() and not (is_start or self.state_path.exists()):
            raise MidspanError(
                f"{output} exists: choose another --output, "
                f"or train it further with --adapter {output}"
            )
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=output.parent):
            pass
