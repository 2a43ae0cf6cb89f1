"""Taking apart a prompt that a plugin has already put into some model's own template."""

import re
from typing import NamedTuple

from midspan.core.completion import Snippet


class Template(NamedTuple):
    opens: str
    divides: str
    closes: str


TEMPLATES = (
    Template("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma
    Template("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Stable Code
    Template("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    Template("<PRE> ", " <SUF>", " <MID>"),  # Code Llama
)
FILE_SEPARATOR = re.compile(r"<\|file_sep\|>|<file_sep>")


class Sides(NamedTuple):
    prefix: str
    suffix: str = ""
    snippets: tuple[Snippet, ...] = ()


def sides_of(prompt: str) -> Sides:
    """A prompt that follows no template from end to end is all prefix."""
    for opens, divides, closes in TEMPLATES:
        if prompt.endswith(closes):
            before, has_opened, rest = prompt.removesuffix(closes).partition(opens)
            prefix, is_divided, suffix = rest.partition(divides)
            if has_opened and is_divided:
                return Sides(prefix, suffix, _files_in(before))
    if prompt.startswith("[SUFFIX]") and "[PREFIX]" in prompt:  # Codestral
        suffix, _, prefix = prompt.removeprefix("[SUFFIX]").partition("[PREFIX]")
        return Sides(prefix, suffix)
    return Sides(prompt)


def _files_in(text: str) -> tuple[Snippet, ...]:
    """Each is a name and its lines. The nearest to the prefix is the most useful."""
    parts = (part.partition("\n") for part in reversed(FILE_SEPARATOR.split(text)[1:]))
    return tuple(Snippet(name, lines) for name, _, lines in parts if lines.strip())
