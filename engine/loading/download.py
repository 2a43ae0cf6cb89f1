"""Finding a model's files: in a folder, in the Hugging Face cache, or by downloading them."""

import hashlib
import io
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from tqdm import tqdm

from midspan.core.completion import DownloadMessage, Progress
from midspan.core.errors import MidspanError
from midspan.engine.loading.presets import Preset
from midspan.engine.models import files
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import OWN_SERVER, refuse_unsupported, standard_config
from midspan.engine.models.vocabulary import Vocabulary, read_tokenizer

UNASKED_BYTES = 10**9
HUB_TIMEOUT_S = 10
ABANDONED_AFTER_S = 3600

Consent = Callable[[str], bool]
"""Puts a question to the user."""


class TooLargeError(MidspanError):
    """The model fits on none of this machine's devices, or its download was not agreed to."""


def fetch_checkpoint(
    preset: Preset, progress: Progress, agrees_to: Consent = lambda question: True
) -> Checkpoint:
    folder = fetch(preset.checkpoint, preset.revision, progress, agrees_to)
    return Checkpoint(preset.checkpoint, folder, preset.overrides)


def fetch(
    model: str, revision: str, progress: Progress, agrees_to: Consent = lambda question: True
) -> Path:
    """The folder that holds `model`. A whole cached copy is used without any network call.

    Only an absolute path is a folder: the working directory may be someone else's repository.
    """
    if Path(model).is_absolute():
        return Path(model)
    try:
        config = hub.try_to_load_from_cache(model, files.CONFIG, revision=revision)
        if not isinstance(config, str) or files.missing_files(folder := Path(config).parent):
            folder = download(model, revision, progress, agrees_to)
    except MidspanError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise MidspanError(why_not_fetched(model, revision, error)) from error
    # The client never resumes or deletes the partial file of a process that was killed.
    for partial in folder.parents[1].glob("blobs/*.incomplete"):
        with suppress(OSError):  # The cache may be read-only.
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                partial.unlink()
    return folder


def why_not_fetched(model: str, revision: str, error: Exception) -> str:
    cause = error.__cause__ if isinstance(error, errors.DryRunError) else error
    if isinstance(cause, errors.GatedRepoError):  # It is a kind of RepositoryNotFoundError.
        return (
            f"{model} is gated: accept its terms at https://huggingface.co/{model}, "
            "then run `hf auth login` or set HF_TOKEN"
        )
    # The hub answers 401 for a name that it does not have, so as not to reveal private ones.
    is_denied = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 401
    if is_denied or isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"unknown model {model!r}: it is no folder, and Hugging Face has no such public "
            "model. For a private one, run `hf auth login` or set HF_TOKEN"
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{model} has no revision {revision!r}"
    reason = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0]
    return (
        f"{model} is not cached and could not be downloaded ({reason}); "
        "check the name and the network, or give --model a folder"
    )


def download(model: str, revision: str, progress: Progress, agrees_to: Consent) -> Path:
    """The small files come first, since they may show that the weights are of no use."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # With Xet, progress is reported from other threads, where an error cannot cancel a download.
    constants.HF_HUB_DISABLE_XET = True
    # Offline, this fails at once. The listing of a pinned revision would retry for half a minute.
    hub.HfApi().model_info(model, revision=revision, timeout=HUB_TIMEOUT_S)
    quietly: dict[str, Any] = {"revision": revision, "tqdm_class": hidden_bar(lambda _: None)}
    listed = hub.snapshot_download(model, dry_run=True, allow_patterns=[*files.WANTED], **quietly)
    if not (weights := [file for file in listed if file.filename not in files.DESCRIPTIONS]):
        raise MidspanError(
            f"{model} has no {files.WEIGHTS}, and pickled weights are never read. "
            f"For GGUF, {OWN_SERVER}"
        )
    small = [*files.DESCRIPTIONS]
    folder = Path(hub.snapshot_download(model, dry_run=False, allow_patterns=small, **quietly))
    refuse_unusable(model, folder)
    size_bytes = sum(file.file_size or 0 for file in weights if file.will_download)
    size = f"{size_bytes / 1e9:.1f} GB"
    if size_bytes > UNASKED_BYTES and not agrees_to(f"Download {model}, which is {size}?"):
        raise TooLargeError(
            f"{model} is a {size} download: agree to it by running `midspan doctor` with that "
            f"model in a terminal, or fetch it with `hf download {model}`"
        )
    message, done_bytes = DownloadMessage(f"Downloading {model}"), 0

    def report(new_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += new_bytes
        progress(message, min(1.0, done_bytes / max(1, size_bytes)))

    progress(message, None)
    for name in sorted(file.filename for file in weights if not (folder / file.filename).exists()):
        checksum = hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=folder.name)).etag
        hub.hf_hub_download(model, name, revision=folder.name, tqdm_class=hidden_bar(report))
        # The client checks only the size. A small file's tag is not a SHA-256.
        with (folder / name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if checksum and len(checksum) == len(digest) and checksum != digest:
            (folder / name).resolve().unlink()
            raise MidspanError(f"{name} of {model} arrived damaged and was deleted; try again")
    return folder


def refuse_unusable(model: str, folder: Path) -> None:
    """Judges by every file but the weights."""
    try:
        if (folder / files.CONFIG).is_file():
            refuse_unsupported(config := json.loads((folder / files.CONFIG).read_bytes()))
        if missing := files.missing_descriptions(folder):
            raise MidspanError(f"it has no {missing[0]}")
        tokenizer = read_tokenizer(
            folder, json.loads((folder / files.TOKENIZER_CONFIG).read_bytes())
        )
        Vocabulary(tokenizer, standard_config(config)["vocab_size"])
    except (MidspanError, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, MidspanError) else f"{type(error).__name__}: {error}"
        raise MidspanError(f"{model} is not a usable model: {reason}") from error


def hidden_bar(report: Callable[[int], None]) -> Any:
    """A tqdm class that reports each step, where the client would draw on an editor's log."""

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            options |= {"disable": False, "file": io.StringIO()}
            super().__init__(*args, **options)

        def update(self, n: float | None = 1) -> None:
            report(int(n or 0))

    return Bar
