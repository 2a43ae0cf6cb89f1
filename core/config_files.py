"""Reading small files that people write by hand, such as settings and ignore rules."""

import re
from pathlib import Path

from midspan.core.errors import MidspanError
from midspan.core.source_text import read_source

MAX_CONFIG_BYTES = 1 << 20


def read_config_text(path: Path) -> str:
    """The text of `path` with LF line ends, or "" where there is no such file."""
    try:
        if not path.exists():
            return ""
        # Opening a pipe or a device could block for ever.
        if not path.is_file() or path.stat().st_size > MAX_CONFIG_BYTES:
            raise MidspanError(f"{path} is not a regular file of at most 1 MB")
    except OSError as error:
        raise MidspanError(f"cannot read {path}: {error.strerror}") from None
    return re.sub(r"\r+\n|\r", "\n", read_source(path).rstrip("\x1a"))
