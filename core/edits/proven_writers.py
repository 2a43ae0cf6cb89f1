"""The models that wrote next edits better than the rules did, on the user's own commits."""

from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import BaseModel, ValidationError


class WritersFile(BaseModel):
    version: Literal[1]
    models: frozenset[str]
    """Each as its completer describes itself."""


def proven_writers() -> frozenset[str]:
    try:
        return WritersFile.model_validate_json(_path().read_bytes()).models
    except (OSError, ValidationError):
        return frozenset()


def record_writer(model: str, has_won: bool) -> None:
    models = proven_writers() | {model} if has_won else proven_writers() - {model}
    _path().parent.mkdir(parents=True, exist_ok=True)
    _path().write_text(WritersFile(version=1, models=models).model_dump_json(), encoding="utf-8")


def _path() -> Path:
    return platformdirs.user_state_path("midspan", appauthor=False) / "edit-writers.json"
