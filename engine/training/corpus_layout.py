"""The names in a folder that `midspan corpus` writes."""

from pathlib import Path

CORPUS_SUFFIX = ".jsonl.xz"
TRAINING_TEXT = "train.jsonl.xz"
TRAINING_EDITS = "edits.jsonl.xz"
HELD_OUT_EDITS = "held-out-edits.jsonl.xz"
HELD_OUT_TREES = "heldout"


def corpus_file(path: Path) -> Path | None:
    """A corpus's folder stands for its training text: the source files in it are held out."""
    if path.name.endswith(CORPUS_SUFFIX):
        return path
    has_the_rest = (path / HELD_OUT_TREES).is_dir() or (path / TRAINING_EDITS).is_file()
    return path / TRAINING_TEXT if has_the_rest and (path / TRAINING_TEXT).is_file() else None
