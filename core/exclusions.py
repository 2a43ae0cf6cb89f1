"""Reading what users have asked to keep private. Whatever cannot be understood is an error."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from midspan.core.config_files import parse_toml, read_config_bytes, read_config_text, with_lf
from midspan.core.errors import MidspanError

KEY = "exclude"
VARIABLE_PREFIX = "MIDSPAN_"
KEYS_LIKE_IT = (KEY, "exclusions", "exclude_patterns", "ignore")
MAX_PATTERN_CHARS = 4096
CONFLICT_MARK = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp437", "cp850", "cp852", "cp866", "koi8_r", "iso8859_2", "mac_roman"),
    *("cp932", "euc_jp", "gb18030", "cp950", "cp949"),
)


def in_ignore_file(path: Path) -> tuple[str, ...]:
    text = read_config_text(path)
    if CONFLICT_MARK.search(text):
        raise MidspanError(f"{path} has the marks of a merge conflict")
    lines = text.split("\n")
    for other in _in_other_code_pages(path):
        lines += [line for line in other.split("\n") if not line.isascii() and line[0] != "!"]
    # Joining two files leaves a byte-order mark in the middle.
    lines = [line.lstrip("\ufeff") for line in lines]
    return _checked(str(path), (line for line in lines if not line.lstrip().startswith("#")))


def in_settings_file(path: Path) -> tuple[str, ...]:
    patterns = in_settings(str(path), parse_toml(read_config_text(path), path))
    for other in _in_other_code_pages(path):
        with suppress(MidspanError):
            patterns += in_settings(str(path), parse_toml(other, path))
    return patterns


def in_environment() -> tuple[str, ...]:
    table = {
        name.removeprefix(VARIABLE_PREFIX).lower(): text
        for name, text in os.environ.items()
        if name.startswith(VARIABLE_PREFIX) and text.strip()
    }
    return in_settings(f"the {VARIABLE_PREFIX} variables", table)


def in_settings(source: str, table: Mapping[str, object]) -> tuple[str, ...]:
    """It leaves out `!` patterns, so that a workspace cannot undo the user's exclusions."""
    if stray := next((key for key in _keys_like_exclude(table) if key != KEY), None):
        raise MidspanError(f"{source}: `{stray}` is not a setting (is it `{KEY}`, at the top?)")
    given = table.get(KEY) or []
    entries = given if isinstance(given, list | tuple) else [given]
    if any(type(entry) not in (str, int) for entry in entries):
        raise MidspanError(f"{source}: `{KEY}` should be a list of strings")
    patterns = (str(entry).strip() for entry in entries)
    return _checked(source, (each for each in patterns if not each.startswith("!")))


def _checked(source: str, lines: Iterable[str]) -> tuple[str, ...]:
    patterns = tuple(filter(str.strip, lines))
    if any(len(pattern) > MAX_PATTERN_CHARS for pattern in patterns):
        raise MidspanError(f"{source} has a pattern of over {MAX_PATTERN_CHARS:,} characters")
    return patterns


def _keys_like_exclude(table: Mapping[str, object]) -> Iterator[str]:
    """A line added at a TOML file's end lands in its last table, such as `[languages.go]`."""
    pending = [("", table)]
    while pending:
        prefix, table = pending.pop()
        for key, value in table.items():
            if isinstance(value, Mapping):
                pending.append((f"{prefix}{key}.", value))
            word = key[-100:].rpartition(".")[2].lower()
            is_name = prefix in ("arms.", "languages.") and isinstance(value, Mapping | bool)
            if value and not is_name and difflib.get_close_matches(word, KEYS_LIKE_IT, cutoff=0.75):
                yield prefix + key


def _in_other_code_pages(path: Path) -> set[str]:
    """A file that is not UTF-8, read in each code page: one name is too short to tell which."""
    data = read_config_bytes(path)
    if b"\0" in data or data.decode(errors="ignore").encode() == data:
        return set()
    return {with_lf(data.decode(code_page, "replace")) for code_page in CODE_PAGES}
