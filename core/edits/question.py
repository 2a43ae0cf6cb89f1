"""What an engine is asked about the next edit, and what it answers. Lines have no line ends."""

from collections.abc import Sequence
from dataclasses import dataclass

Lines = tuple[str, ...]

MAX_EDITS, MAX_SITES, MAX_PROPOSALS = 5, 12, 3
MAX_LINES = 24
"""In any one list of lines."""
MAX_LINE_CHARS = 400


@dataclass(frozen=True)
class Edit:
    """One line, and what the user made of it."""

    old: str
    new: Lines
    """Empty for a deletion. An insertion rewrites the line before it, so it starts with `old`."""
    above: Lines = ()
    """The few lines over it."""


@dataclass(frozen=True)
class Proposal:
    """What a line becomes, if an earlier edit applies to it."""

    lines: Lines
    log_odds: float
    """The log odds that the line changes so, before any model has looked."""
    is_doubtful: bool = False
    """Whether a model's opinion is worth a pass."""


@dataclass(frozen=True)
class Site:
    """A line that may be the next to change."""

    line: str
    above: Lines = ()
    below: Lines = ()
    proposals: tuple[Proposal, ...] = ()
    """Likeliest first."""
    rest: Lines = ()
    """Further lines that a rewrite replaces along with `line`. `below` starts after them."""

    @property
    def old(self) -> Lines:
        return self.line, *self.rest


@dataclass(frozen=True)
class EditQuestion:
    history: tuple[Edit, ...]
    """Oldest first."""
    sites: tuple[Site, ...]
    """The answer is the first of them with a proposal that is likely enough."""
    original: Lines = ()
    """The first site's lines before the latest edit. Given these, the model writes them anew."""

    @property
    def is_within_limits(self) -> bool:
        lists = [lines for edit in self.history for lines in ((edit.old,), edit.new, edit.above)]
        lists.append(self.original)
        for site in self.sites:
            lists += [site.old, site.above, site.below, *(one.lines for one in site.proposals)]
        return (
            len(self.history) <= MAX_EDITS
            and len(self.sites) <= MAX_SITES
            and all(len(site.proposals) <= MAX_PROPOSALS for site in self.sites)
            and all(map(are_within_limits, lists))
        )


def are_within_limits(lines: Lines) -> bool:
    return len(lines) <= MAX_LINES and all(len(line) <= MAX_LINE_CHARS for line in lines)


def shortened(lines: Sequence[str]) -> Lines:
    return tuple(line[:MAX_LINE_CHARS] for line in lines[-MAX_LINES:])


@dataclass(frozen=True)
class Rewrite:
    site: int
    """An index into the question's sites."""
    lines: Lines
