"""Source files as text, however an editor saved them."""

import re
from pathlib import Path

from midspan.core.errors import MidspanError

MAX_SOURCE_BYTES = 32 * 2**20
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (850, 866, 874, 932, 949, 950, *range(1250, 1258))),
    *("euc-jp", "gb18030", "iso8859-2", "koi8-r"),
)
TELLING_LINE = re.compile(rb"\0|[\x80-\xff]{2}|coding[:=](?!\W*utf)")
"""Only these lines are used to guess an encoding. The others would drown out their evidence."""


def read_source(path: Path) -> str:
    """The text of the file at `path`, as `decode_source` gives it."""
    try:
        with path.open("rb") as file:
            return decode_source(file.read(MAX_SOURCE_BYTES + 1))
    except OSError as error:
        raise MidspanError(f"cannot read {path}: {error.strerror}") from None
    except MidspanError as error:
        raise MidspanError(f"cannot read {path}: {error}") from None


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_source(data: bytes) -> str:
    """Text without its byte-order mark. Line ends stay as they are."""
    if len(data) > MAX_SOURCE_BYTES:
        raise MidspanError(f"the input is over the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    if data.isascii() and b"\0" not in data:
        return data.decode()
    import chardet  # A bare GPU host lacks it, and reads only presets.

    sample = b"".join(filter(TELLING_LINE.search, data.splitlines(keepends=True)))
    guess = chardet.detect(sample, include_encodings=ENCODINGS, empty_input_encoding="cp1252")
    if not guess["encoding"] or "\0" in (text := data.decode(guess["encoding"], "replace")):
        raise MidspanError("the input is binary, or in no known encoding; save code as UTF-8")
    return text.lstrip("\ufeff")
