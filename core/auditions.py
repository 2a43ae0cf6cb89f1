"""The record of which models have earned their place here, and of what the user agreed to."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from filelock import FileLock
from platformdirs import user_data_path

VERSION = 1


class Stage(StrEnum):
    UNAVAILABLE = "unavailable"
    """It could not be downloaded, or memory was short. It is tried again."""
    TURNED_DOWN = "turned down"
    NEEDS_FIT = "waiting for its fit"
    """It passed, but its rival still answers better, thanks to a scorer."""
    PASSED = "passed"
    FITTED = "fitted"


@dataclass(frozen=True)
class Verdict:
    stage: str
    reason: str
    fingerprint: str = ""
    layout: Literal["split", "psm"] = "split"


@dataclass
class Record:
    pinned: str = ""
    """The model that `midspan models use NAME` made `auto` mean."""
    agreed_mb: int | None = None
    """The largest download that the user agreed to. It is None until they have answered."""
    asked_at_s: float = 0.0
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    edit_writers: dict[str, bool] = field(default_factory=dict)
    """By a completer's description: whether it beat the rules for next edits on real commits."""

    def at(self, *stages: Stage) -> dict[str, Verdict]:
        return {name: one for name, one in self.verdicts.items() if one.stage in stages}

    @property
    def passed(self) -> dict[str, Verdict]:
        return self.at(Stage.NEEDS_FIT, Stage.PASSED, Stage.FITTED)

    @property
    def serving(self) -> tuple[str, dict[str, Verdict]]:
        """While this stays the same, so does what `auto` loads."""
        return self.pinned, self.at(Stage.PASSED, Stage.FITTED)


def models_folder() -> Path:
    return user_data_path("midspan", appauthor=False) / f"models-v{VERSION}"


def typing_path() -> Path:
    """Editors touch this file while the user types, and whoever prepares a model then waits."""
    return models_folder() / "typing"


def fitted_path(name: str, verdict: Verdict, kind: str) -> Path:
    digest = hashlib.sha256(ascii((name, verdict.fingerprint, verdict.layout)).encode())
    return models_folder() / f"{digest.hexdigest()[:16]}.{kind}.safetensors"


def read_record() -> Record:
    """A damaged record counts as none, which costs only another audition."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        values = json.loads((models_folder() / "record.json").read_bytes())
        verdicts = {name: Verdict(**one) for name, one in values.pop("verdicts").items()}
        if values.pop("version") == VERSION:
            return Record(**values, verdicts=verdicts)
    return Record()


@contextmanager
def changed_record() -> Iterator[Record]:
    """The folder is private, since fitted drafts can reproduce the user's code."""
    folder = models_folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(folder / "record.lock"):
        record = read_record()
        yield record
        draft = folder / "record.partial"
        draft.write_text(json.dumps({"version": VERSION} | asdict(record), indent=2))
        draft.replace(folder / "record.json")
