"""What was measured on this machine once, so that later starts need not measure it again."""

import hashlib
import json
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

FORMAT_VERSION = 2


def recall(topic: str) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path_of(topic).read_bytes())
    return None


def remember(topic: str, value: object) -> None:
    """A folder that cannot be written costs only the time to measure again."""
    with suppress(OSError):
        (path := path_of(topic)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value))


def path_of(topic: str) -> Path:
    """Several machines may share one home folder."""
    machine = platform.node(), platform.machine(), platform.processor(), os.cpu_count()
    name = hashlib.sha256(ascii((FORMAT_VERSION, machine, topic)).encode()).hexdigest()[:16]
    return user_cache_path("midspan", appauthor=False) / "machine-profile" / f"{name}.json"
