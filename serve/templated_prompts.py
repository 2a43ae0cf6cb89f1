"""Taking apart a prompt that a plugin has already put into some model's own template."""

import re

from midspan.core.completion import Request, Snippet
from midspan.core.fill_templates import TEMPLATES
from midspan.serve.limits import MAX_OTHER_FILES

# Plugins also write Code Llama's and Codestral's formats, in which midspan prompts no model.
FORMATS = (
    *(template.own_file for template in TEMPLATES if "{path}" not in template.own_file),
    "<fim_suffix>{suffix}<fim_prefix>{prefix}<fim_middle>",  # Mellum's, without its path.
    "<PRE> {prefix} <SUF>{suffix} <MID>",
)
FILE_SEPARATOR = re.compile(r"<\|file_sep\|>|<file_sep>|<filename>")


def request_in(prompt: str) -> Request:
    """A prompt that follows no template from end to end is all prefix."""
    for each in FORMATS:
        opens, first_side, divides, _, closes = re.split(r"\{(prefix|suffix)\}", each)
        before, _, rest = prompt.removesuffix(closes).partition(opens)
        first, is_divided, second = rest.partition(divides)
        if is_divided and prompt.endswith(closes):
            prefix, suffix = (first, second) if first_side == "prefix" else (second, first)
            snippets, path = _files_in(before)
            return Request(prefix, suffix, snippets=snippets, path=path)
    if prompt.startswith("[SUFFIX]") and "[PREFIX]" in prompt:
        suffix, _, prefix = prompt.removeprefix("[SUFFIX]").partition("[PREFIX]")
        return Request(prefix, suffix)
    return Request(prompt)


def _files_in(text: str) -> tuple[tuple[Snippet, ...], str]:
    """Other files, the nearest to the prefix first, and the name that the prefix stands under."""
    parts = FILE_SEPARATOR.split(text)[1:][-MAX_OTHER_FILES:]
    files = [part.partition("\n") for part in reversed(parts)]
    path = files[0][0].strip() if files and not files[0][2].strip() else ""
    return tuple(Snippet(name, lines) for name, _, lines in files if lines.strip()), path
