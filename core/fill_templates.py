"""The fill-in-the-middle prompts that model families were pretrained on."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from midspan.core.completion import Snippet
from midspan.core.languages import comment_in

MARKER = re.compile(r"(<[^<>]+>)")


class Gapped(NamedTuple):
    """A file with a gap, and the other files that may help, the most useful last."""

    path: str
    language: str
    others: Sequence[Snippet]
    prefix: str
    suffix: str

    def commented_prefix(self) -> str:
        """The prefix, with paths and other files above it, for a format with no place for them."""
        files = [Snippet(one.name, f"{one.text}\n\n") for one in self.others]
        files.append(Snippet(self.path, self.prefix))
        return "".join(
            f"{comment_in(self.language, one.name)}\n{one.text}" if one.name else one.text
            for one in files
        )


class Template(NamedTuple):
    """`<...>` is a control token, and `{...}` text."""

    family: str
    own_file: str
    other_file: str = ""
    start: str = ""
    known_by: str = ""
    """A token that tells the family from another with the same markers."""

    @property
    def markers(self) -> list[str]:
        return MARKER.findall(self.own_file + self.other_file + self.start + self.known_by)

    def parts(self, file: Gapped) -> Iterator[tuple[str, bool]]:
        """The prompt's parts, each with whether it is a marker. A file's text never is."""
        prefix = file.prefix if self.other_file else file.commented_prefix()
        patterns = [
            (self.start, {}),
            *((self.other_file, {"path": one.name, "text": one.text}) for one in file.others),
            (self.own_file, {"path": file.path, "prefix": prefix, "suffix": file.suffix}),
        ]
        for pattern, texts in patterns:
            for index, part in enumerate(MARKER.split(pattern)):
                yield (part, True) if index % 2 else (part.format(**texts), False)


TEMPLATES = (
    Template(  # From figure 4 of its technical report.
        "Qwen2.5-Coder",
        "<|file_sep|>{path}\n<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>",
        "<|file_sep|>{path}\n{text}\n",
        "<|repo_name|>project\n",
    ),
    Template("Qwen's markers alone", "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"),
    Template("Seed-Coder", "<[fim-suffix]>{suffix}<[fim-prefix]>{prefix}<[fim-middle]>"),
    Template(  # From its model card. It was trained only with the suffix first.
        "Mellum",
        "<filename>{path}\n<fim_suffix>{suffix}<fim_prefix>{prefix}<fim_middle>",
        "<filename>{path}\n{text}\n",
        known_by="</assistant>",
    ),
    Template(  # From section 5.1 of its paper.
        "StarCoder2",
        "<file_sep><fim_prefix>{path}\n{prefix}<fim_suffix>{suffix}<fim_middle>",
        "<file_sep>{path}\n{text}\n",
        "<repo_name>project",
    ),
    # These have `<filename>` too, but are not known to have seen several files in one prompt.
    Template("StarCoder and Granite Code", "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>"),
    Template("DeepSeek-Coder", "<｜fim▁begin｜>{prefix}<｜fim▁hole｜>{suffix}<｜fim▁end｜>"),
)


def template_for(is_token: Callable[[str], bool]) -> Template | None:
    """The first template whose markers are all in the tokenizer."""
    return next((each for each in TEMPLATES if all(map(is_token, each.markers))), None)
