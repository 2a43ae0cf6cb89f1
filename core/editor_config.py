"""The indentation that a file's `.editorconfig` asks for."""

import re
from pathlib import PurePath

from editorconfig import EditorConfigError, get_properties

from midspan.core.paths import on_this_system

DEFAULT_WIDTH = 4
MAX_WIDTH = 16


def indent_step(uses_tabs: bool, width: object) -> str:
    is_valid = str(width) in map(str, range(1, MAX_WIDTH + 1))
    return "\t" if uses_tabs else " " * (int(str(width)) if is_valid else DEFAULT_WIDTH)


def configured_indent(path: PurePath) -> str:
    """One level, for `Request.indent`. It is empty if no readable `.editorconfig` sets one."""
    try:
        properties = get_properties(str(path)) if on_this_system(path) else {}
    except (EditorConfigError, OSError, ValueError, re.error):
        return ""
    style, width = properties.get("indent_style"), properties.get("indent_size", "")
    if style not in ("tab", "space") and not (width.isdigit() and "indent_style" not in properties):
        return ""
    return indent_step(style == "tab", width)
