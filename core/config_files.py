"""Reading small files that people write by hand, however their editor saved them."""

import codecs
import re
from pathlib import Path

from midspan.core.errors import MidspanError

MAX_CONFIG_BYTES = 1 << 20


def read_config_text(path: Path) -> str:
    """The text of `path` with LF line ends, or "" where there is no such file."""
    try:
        if not path.exists():
            return ""
        # Opening a pipe or a device could block for ever.
        if not path.is_file():
            raise MidspanError(f"{path} is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise MidspanError(f"{path} cannot be read: {error.strerror}") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise MidspanError(f"{path} is larger than {MAX_CONFIG_BYTES >> 20} MB")
    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def _encoding_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
