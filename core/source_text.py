"""Source files as text, however an editor saved them."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from midspan.core.errors import MidspanError

MAX_SOURCE_BYTES = 32 * 2**20

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
WIDE_ENCODINGS = tuple(ENCODING_BY_MARK.values())
LEGACY_ENCODINGS = (
    *("cp1252", "cp1250", "cp1251", "cp1254", "cp1255", "cp1256", "cp874", "koi8_r"),
    *("iso8859_2", "cp850", "cp866", "mac_roman", "cp932", "euc_jp", "gb18030", "cp950", "cp949"),
)
SAMPLE_SIZE = 65_536

# Python, Ruby, Emacs, Vim, XML, HTML and CSS all declare an encoding in about this way.
COOKIE = re.compile(rb"(?:coding[:=]|fenc=|charset[= ])[ \t\"']*([-\w.]+)", re.IGNORECASE)
CONTROL = re.compile("[\x01-\x06\x0e-\x19\x1c-\x1f\x7f]")
STRAY_BYTE = re.compile("[\udc80-\udcff]")
# What other code pages look like when read as Windows-1252.
NOT_WESTERN = re.compile(
    r"[\x81\x8d\x8f\x90\x9d]"
    r"|[^\x00-\x7f\xa0«»“”‘’–—…]{3}"
    r"|[A-Za-z][¡-¦¨©¬¯±µ¶¸¹³¼-¿×÷‚ƒ„†‡ˆ‰‹›][A-Za-z]"
    r"|[a-z][À-ÞŠŒŽŸ]"
)


def read_source(path: Path) -> str:
    """The text of the file at `path`, as `decode_source` gives it."""
    try:
        with path.open("rb") as file:
            return decode_source(file.read(MAX_SOURCE_BYTES + 1))
    except OSError as error:
        raise MidspanError(f"cannot read {path}: {error.strerror}") from None
    except MidspanError as error:
        raise MidspanError(f"cannot read {path}: {error}") from None


def decode_source(data: bytes) -> str:
    """Text without its byte-order mark. Line ends stay as they are."""
    if len(data) > MAX_SOURCE_BYTES:
        raise MidspanError(f"the input is over the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    text = _decode_wide(data)
    if text is None:
        text = _decode_narrow(data.removeprefix(codecs.BOM_UTF8))
    sample = text[:SAMPLE_SIZE]
    if "\0" in text or len(CONTROL.findall(sample)) > 2 + len(sample) // 50:
        raise MidspanError("the input is binary, not source code")
    return text.lstrip("\ufeff")


def _decode_wide(data: bytes) -> str | None:
    """UTF-16 or UTF-32. Without a mark, ASCII's zero bytes give them away."""
    for mark, encoding in ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if b"\0" in data:
        readings = (text for name in WIDE_ENCODINGS if (text := _try_decode(data, name)))
        best = max((text for text in readings if "\0" not in text), key=_ascii_share, default="")
        return best if _ascii_share(best) > 0.2 else "\0"
    return None


def _decode_narrow(data: bytes) -> str:
    text = data.decode("utf-8", "surrogateescape")
    stray_bytes = len(text) - len(data.decode("utf-8", "ignore"))
    if not stray_bytes:
        # A file that was converted to UTF-8 often keeps its old declaration, so that is ignored.
        return text
    if declared := _decode_as_declared(data):
        return declared
    non_ascii_bytes = len(data) - len(data.decode("ascii", "ignore"))
    if stray_bytes <= non_ascii_bytes / 5:
        # UTF-8 with a few characters pasted from elsewhere.
        return STRAY_BYTE.sub(lambda stray: _western(bytes([ord(stray[0]) & 0xFF])), text)
    western = _western(data)
    return (NOT_WESTERN.search(western) and _decode_by_statistics(data)) or western


def _decode_as_declared(data: bytes) -> str | None:
    cookie = COOKIE.search(b"\n".join(data[:1024].splitlines()[:5]))
    if not cookie:
        return None
    encoding = re.sub("-(unix|dos|mac)$", "", cookie[1].decode())
    keeps_ascii = _try_decode(cookie[0] + b"\\n", encoding) == cookie[0].decode() + "\\n"
    return _try_decode(data, encoding) if keeps_ascii else None


def _decode_by_statistics(data: bytes) -> str | None:
    from charset_normalizer import from_bytes  # Slow to import, and seldom needed.

    # The code around them would outvote the few words that tell code pages apart.
    phrases = re.findall(rb"[A-Za-z]{0,20}[\x80-\xff][ A-Za-z0-9\x40-\xff]*", data[: 2**20])
    sample = b"\n".join(phrases[:500])
    guess = from_bytes(sample, cp_isolation=list(LEGACY_ENCODINGS), enable_fallback=False).best()
    return _try_decode(data, guess.encoding) if guess else None


def _western(data: bytes) -> str:
    """Windows-1252, or Latin-1 where that is undefined. It accepts any bytes."""
    return _try_decode(data, "cp1252") or data.decode("latin-1")


def _try_decode(data: bytes, encoding: str) -> str | None:
    with suppress(ValueError, LookupError):
        return data.decode(encoding)
    return None


def _ascii_share(text: str) -> float:
    return len(text.encode("ascii", "ignore")) / max(len(text), 1)
