"""Finding a model's files: in a folder, in the Hugging Face cache, or by downloading them."""

import hashlib
import io
import logging
import re
import time
from collections.abc import Callable, Iterable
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
from midspan.engine.models.families import model_type_of, refuse_unsupported

UNASKED_BYTES = 10**9
HUB_TIMEOUT_S = 10
ABANDONED_AFTER_S = 3600
HUB_NAME = re.compile(r"([^/:]*/?[^/:]*)[/:]?(.*)", re.DOTALL)
"""Splits `org/repo:Q8_0` or `org/repo/file.gguf` into the repository and what is wanted of it."""
QUANTISATIONS = ("Q8_0", "BF16", "F16", "FP16", "Q6_K", "Q5_K_M", "Q4_K_M")
"""By preference. A smaller file is no faster here, and a larger one is hardly better."""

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
    """The folder or GGUF file of `model`. A whole cached copy is used without any network call.

    Only an absolute path is local: the working directory may be someone else's repository.
    """
    if Path(model).is_absolute():
        return Path(model)
    model, wanted = HUB_NAME.findall(model)[0]
    try:
        path = in_cache(model, wanted, revision)
        path = path or download(model, wanted, revision, progress, agrees_to)
    except MidspanError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise MidspanError(why_not_fetched(model, revision, error)) from error
    # The client never resumes or deletes the partial file of a process that was killed.
    for partial in cache_of(model).glob("blobs/*.incomplete"):
        with suppress(OSError):  # The cache may be read-only.
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                partial.unlink()
    return path


def is_downloaded(preset: Preset) -> bool:
    if (path := Path(preset.checkpoint)).is_absolute():
        return path.exists()
    model, wanted = HUB_NAME.findall(preset.checkpoint)[0]
    return in_cache(model, wanted, preset.revision) is not None


def cache_of(model: str) -> Path:
    return Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}")


def in_cache(model: str, wanted: str, revision: str) -> Path | None:
    reference = cache_of(model) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    folder = cache_of(model) / "snapshots" / commit
    if not wanted and not files.missing_files(folder):
        return folder
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    parts = choose_gguf(names, wanted)
    return folder / parts[0] if parts and set(parts) <= set(names) else None


def choose_gguf(names: Iterable[str], wanted: str) -> list[str]:
    """The parts of the model that `wanted` names. An `mmproj` file is a vision encoder."""
    names = [name for name in names if name.endswith(".gguf") and "mmproj" not in name]
    names.sort(key=lambda name: (len(name), name))  # A longer name is a variant.
    if wanted in names:
        return files.gguf_parts(wanted)
    for quantisation in [wanted] if wanted else QUANTISATIONS:
        for name in names:
            # Q4_K_M matches `model.q4_k_m.gguf`, but not `model-iq4_k_m.gguf`.
            if re.search(rf"(^|[-._/]){re.escape(quantisation)}[-.]", name, re.IGNORECASE):
                return files.gguf_parts(name)
    return files.gguf_parts(names[0]) if names and not wanted else []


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
        "check the name and the network, or name a folder as the model"
    )


def download(
    model: str, wanted: str, revision: str, progress: Progress, agrees_to: Consent
) -> Path:
    """The small files come first, since they may show that the weights are of no use."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # With Xet, progress is reported from other threads, where an error cannot cancel a download.
    constants.HF_HUB_DISABLE_XET = True
    # Offline, this fails at once. The listing of a pinned revision would retry for half a minute.
    info = hub.HfApi().model_info(model, revision=revision, timeout=HUB_TIMEOUT_S)
    names = [file.rfilename for file in info.siblings or ()]
    is_folder = not wanted and (files.WEIGHTS in names or files.WEIGHT_INDEX in names)
    patterns = [*files.WANTED] if is_folder else choose_gguf(names, wanted)
    if not patterns:
        offered = ", ".join(name for name in names if name.endswith(".gguf"))
        advice = f"its GGUF files are {offered}" if offered else "pickled weights are never read"
        raise MidspanError(f"{model} has no {wanted or files.WEIGHTS}, and {advice}")
    quietly: dict[str, Any] = {"revision": revision, "tqdm_class": hidden_bar(lambda _: None)}
    listed = hub.snapshot_download(model, dry_run=True, allow_patterns=patterns, **quietly)
    weights = [file for file in listed if file.filename not in files.DESCRIPTIONS]
    small = [*files.DESCRIPTIONS]
    folder = Path(hub.snapshot_download(model, dry_run=False, allow_patterns=small, **quietly))
    if is_folder:
        Checkpoint(model, folder, has_weights=False)
    elif architecture := (info.gguf or {}).get("architecture"):
        refuse_unsupported({"model_type": model_type_of(architecture)})
    size_bytes = sum(file.file_size or 0 for file in weights if file.will_download)
    size = f"{size_bytes / 1e9:.1f} GB"
    if size_bytes > UNASKED_BYTES and not agrees_to(f"Download {model}, which is {size}?"):
        source = model if is_folder else " ".join([model, *patterns])
        raise TooLargeError(
            f"{model} is a {size} download: agree to it by running `midspan doctor` with that "
            f"model in a terminal, or fetch it with `hf download {source}`"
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
    return folder if is_folder else folder / patterns[0]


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
