"""From a window to a causal model's tokens, in the format that the model knows."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from midspan.core.completion import Snippet
from midspan.core.fill_templates import Gapped, Template, template_for
from midspan.core.languages import comment_in
from midspan.engine.decoding.fill_format import MAX_PATH_TOKENS, FillFormat
from midspan.engine.decoding.primers import primer
from midspan.engine.decoding.windows import Window
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import Tokens


class Format(Protocol):
    """Every prompt ends at the cursor."""

    @property
    def reads_suffix(self) -> bool: ...

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens: ...

    def prefix_only(self, window: Window) -> Tokens:
        """A prompt without the suffix, so that the suffix can be scored after a line."""
        ...


@dataclass(frozen=True)
class PrefixOnly:
    """For a model that knows no markers. The suffix only ranks its lines."""

    vocabulary: Vocabulary
    start: Tokens
    reads_suffix = False

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        return self.prefix_only(window)

    def prefix_only(self, window: Window) -> Tokens:
        header = partial(comment_in, window.language)
        others = "".join(f"{header(one.name)}{one.text}\n\n" for one in window.snippets)
        if not others and (sample := primer(window.language, window.far + window.near)):
            others = f"{header('Example')}\n{sample}"
        own = header(window.path) if window.path else "\n"
        text = others + own + window.far + window.near + window.line
        return (*self.start, *self.vocabulary.encode_typed(text))


@dataclass(frozen=True)
class Filling:
    """For a model with a filling adapter."""

    format: FillFormat
    reads_suffix = True

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        suffix, tail = (
            self.format.suffix(window.suffix, suffix_tokens),
            self.format.tail(window.tail),
        )
        return self._around(window, suffix, tail)

    def prefix_only(self, window: Window) -> Tokens:
        return self._around(window, [], [])

    def _around(self, window: Window, suffix: list[int], tail: list[int]) -> Tokens:
        vocabulary = self.format.vocabulary
        files = [*((one.name, one.text) for one in window.snippets), (window.path, window.far)]
        far = [token for file in files for token in self.format.file(*file)]
        near, line = vocabulary.encode(window.near), vocabulary.encode_typed(window.line)
        return (*far, *suffix, *near, *tail, *line)


@dataclass(frozen=True)
class Templated:
    """For a model that was pretrained to fill in the middle.

    Its training cut files anywhere, so a middle that starts at the split point is a prompt like
    any that it saw. Splitting at the cursor instead would read the suffix again for every key.
    """

    template: Template
    plain: PrefixOnly
    reads_suffix = True

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        vocabulary = self.plain.vocabulary
        suffix = vocabulary.spell(vocabulary.encode(window.tail + window.suffix)[:suffix_tokens])
        # A window's lines start with their line break, and a template brings the first one.
        typed = window.near + window.line
        file = Gapped(
            window.path[-4 * MAX_PATH_TOKENS :],
            window.language,
            [Snippet(one.name, one.text[1:]) for one in window.snippets],
            window.far[1:],
            suffix.decode(errors="ignore"),
        )
        tokens = list(self.plain.start)
        for part, is_marker in self.template.parts(file):
            tokens += [vocabulary.special_ids[part]] if is_marker else vocabulary.encode(part)
        tokens += vocabulary.encode_typed(typed if window.far else typed.removeprefix("\n"))
        return tuple(tokens)

    def prefix_only(self, window: Window) -> Tokens:
        return self.plain.prefix_only(window)


def native_format(vocabulary: Vocabulary, start: Tokens) -> PrefixOnly | Templated:
    plain = PrefixOnly(vocabulary, start)
    template = template_for(vocabulary.special_ids.__contains__)
    return Templated(template, plain) if template else plain
