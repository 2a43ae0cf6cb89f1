"""Where a model's raw text ends, and what is dropped from it as an echo, a loop or noise."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from midspan.core.insertion_rules import glues
from midspan.engine.text.blocks import LOOP, EmptyBlock
from midspan.engine.text.lexing import (
    CLOSER,
    CLOSER_OF,
    FENCE,
    NEXT_CLAUSE,
    PROSE,
    Outline,
    balance,
    bare,
    ends_in_code,
    opens_block,
)
from midspan.engine.text.surroundings import (
    NEARBY_CHARS,
    TAB_WIDTH,
    Style,
    Surroundings,
    follow_first_line,
    indent_width,
    leading_space,
    mend_indentation,
)

MAX_LINE_TOKENS = 48
REJOINED_CHARS = 12
MIN_ECHO_CHARS = 3
LONG_OVERLAP_CHARS = 8
BALANCED_CHARS = 200
# ModernBERT strongly prefers `a!= b` to `a != b`.
LOPSIDED_NOT_EQUAL = re.compile(r"(?<=[\w)\]'\"])(?=!==? )")
CONTROL_TOKEN = re.compile(
    r"<[|｜][^\s<>]+[|｜]>|(?<![\w\]])\[(MASK|SEP|CLS|PAD|UNK)\]"
    r"|<(EOT|PRE|SUF|MID|fim_\w+|file_sep|eos|end_of_turn)>"
)
# StarCoder's training data has the upper-case tags in place of personal data and secrets, and the
# others between the parts of a notebook, an issue or a commit.
REDACTED = "NAME", "EMAIL", "KEY", "PASSWORD", "IP_ADDRESS", "USERNAME", "SSH_KEY", "API_KEY"
DATA_TAG = re.compile(
    rf"(PI:\w+:)?<(?P<whole>{'|'.join(REDACTED)}|gh_stars|repo_?name|empty_output"
    r"|(jupyter|issue|commit)_(start|text|code|output|comment|closed|before|msg|after))(?![\w ])"
    r"|<(?P<cut>[A-Z_]{2,})(?=['\"`]|\s*$)"
)
HAS_FENCES = ("markdown", "mdx", "plaintext")
HAS_INLINE_MARKS = (*HAS_FENCES, "asciidoc", "latex", "restructuredtext")
INLINE_MARK = re.compile(r"(?<!\\)(?:(?<=\S)\*+|\*+(?![\s*])|~~|`+|\$+|\b_+|_+\b)")
"""Opens or closes emphasis, code or a formula, as `**` does."""
TABLE_RULE = re.compile(r"(?m)^(?=.*\|)[ :|]*-[ :|-]*$")  # |---|:-:|
CELL_END = re.compile(r"(?<!\\)\|")
AWAITS_OPERAND = re.compile(r"(\S ?[=,]|\breturn) $")  # `x = `, `f(a, ` or `return `
OPEN_TAG = re.compile(r"<[A-Za-z][\w.:-]*(\s[^<>]*)?$")  # <a href="x"
TAG = re.compile(r"<(/?)([A-Za-z][\w.:-]*)")
DEFINITION = re.compile(r"\b(def|class|fn|func|function) \w")


@dataclass(frozen=True)
class RestOfLine:
    """The scope of an answer that ends with the cursor's line."""

    tail: str = ""
    max_tokens: ClassVar[int] = MAX_LINE_TOKENS

    def is_whole(self, written: str) -> bool:
        """True once the line ends, or the model starts to copy the text after the cursor."""
        is_long = len(self.tail.strip()) > REJOINED_CHARS
        has_rejoined = is_long and self.tail[:REJOINED_CHARS] in written
        return "\n" in written or "\r" in written or has_rejoined

    def may_end(self, written: str) -> bool:
        return True


def scope_at(
    around: Surroundings,
    outline: Outline,
    language: str,
    parses: Callable[[str], bool],
    max_lines: int,
) -> RestOfLine | EmptyBlock:
    """A block is empty if it holds only comments, a docstring and the cursor's blank line."""
    one_line = RestOfLine(around.tail)
    if not outline.enclosing or outline.cursor_kind != "x":
        return one_line
    header, last = outline.enclosing[0], outline.lines_above[-1]
    # A header of several lines may open its block with its first word, as `def` does in Ruby.
    statement = " ".join(line.code for line in outline.lines_above if line.offset >= header.offset)
    is_wrapped = bool(balance(header.code).awaited) and not balance(statement).faults
    if not opens_block(statement if is_wrapped else last.code, language):
        return one_line
    # A `case` is part of the statement above it, and has a block of its own.
    indent = last.indent if re.match(r"(case|default|when)\b", last.code) else header.indent
    needs_no_closer = last.code.endswith(":")
    if not outline.lines_below:
        return EmptyBlock(around.head, language, indent, needs_no_closer, parses, max_lines)
    following = outline.lines_below[0]
    is_closer = bool(CLOSER.match(following.code))
    if following.indent > (last.indent if is_closer else indent):
        return one_line
    if last.code.endswith("{") and not is_closer and re.match(r"case\b", following.code):
        return one_line
    is_closed = following.indent >= indent and (is_closer or NEXT_CLAUSE.match(following.code))
    is_closed_below = needs_no_closer or bool(is_closed)
    return EmptyBlock(around.head, language, indent, is_closed_below, parses, max_lines)


class Fitted(NamedTuple):
    text: str
    reason: str = ""
    """Why `text` is empty."""


def fit_line(
    answer: str, around: Surroundings, language: str, is_finished: bool, opened: str = ""
) -> Fitted:
    """The part of the first line of `answer` to insert at the cursor.

    `opened` holds the brackets, opened on earlier lines, that this line closes.
    """
    answer = re.split(r"[\r\n]", answer)[0]
    if not is_finished:
        answer = without_loop(answer)
    answer = without_echo(answer, around.head)
    answer = LOPSIDED_NOT_EQUAL.sub(" ", around.head[-1:] + answer)[len(around.head[-1:]) :]
    is_blank = not around.head.strip()
    if is_blank:
        answer = mend_indentation(answer, around, language)
    elif re.match(r" \S", answer) and AWAITS_OPERAND.search(around.head[-10:]):
        answer = answer[1:]
    if not answer.strip():
        return Fitted("", "the model has nothing to add here")
    if is_blank and repeats_next_line(around.head + answer, around.below):
        return Fitted("", "the answer repeats the next line")
    if repeats_own_header(around.head + answer, around.above):
        return Fitted("", "the answer repeats the header of the definition that it is in")
    if language in HAS_INLINE_MARKS:
        answer = within_cell(within_marks(answer, around), around)
    if not around.tail.strip():
        return Fitted(answer.rstrip(), "" if answer.strip() else "the table has no more columns")

    answer = without_second_list(within_tag(answer, around), around.tail)
    inserted = before_tail(answer, around, opened)
    if inserted is None:
        return Fitted("", "the answer does not join up with the rest of the line")
    return Fitted(inserted) if inserted.strip() else Fitted("", "the line already has the answer")


def fit_lines(answer: str, around: Surroundings, language: str, is_finished: bool) -> Fitted:
    """Fits every line of `answer` at a blank line. The later ones are indented like the first."""
    first, *later = (around.head + answer).rstrip().split("\n")
    written = first.removeprefix(around.head)
    while later and not first.strip():
        first, *later = later
        written = " " * max(0, indent_width(first) - indent_width(around.head)) + first.lstrip()
    fitted = fit_line(written, around, language, is_finished)
    if not fitted.text or not later:
        return fitted
    widths = indent_width(first), indent_width(around.head + fitted.text)
    later = follow_first_line(later, *widths, Style.of(around, language))
    return Fitted("\n".join([fitted.text, *(LOPSIDED_NOT_EQUAL.sub(" ", line) for line in later)]))


def without_artifacts(answer: str, around: Surroundings, head: str, language: str) -> str:
    """Cuts `answer` before a control token, a Markdown fence or a tag of the training data.

    `head` is the cursor's line so far, from the start of any string that it lies in.
    """
    text = around.above + around.head + around.tail + around.below
    ends = [token.start() for token in CONTROL_TOKEN.finditer(answer) if token[0] not in text]
    if language not in HAS_FENCES:
        fences = (fence.start() for fence in re.finditer(FENCE, answer))
        ends += [end for end in fences if ends_in_code(head + answer[:end], language)]
    answer = answer[: min(ends, default=None)]
    typed = around.head[-BALANCED_CHARS:]
    for tag in DATA_TAG.finditer(typed + answer):
        end, name = max(0, tag.start() - len(typed)), tag["whole"] or tag["cut"]
        is_tag = tag["whole"] or any(whole.startswith(name) for whole in REDACTED)
        follows_name = name.isupper() and glues(tag.string[: tag.start()], "x")
        if tag.end() <= len(typed) or not is_tag or f"<{name}>" in text:
            continue
        if follows_name and language not in PROSE and ends_in_code(head + answer[:end], language):
            continue  # It is a type argument, as in `List<KEY>`.
        if "\n" in answer[:end].lstrip():
            return answer[: answer.rindex("\n", 0, end)]
        # The quotes and brackets that were opened for the tag go with it.
        while len(balance(typed + answer[:end]).awaited) > len(balance(typed).awaited):
            end -= 1
        return answer[:end]
    return answer


def without_loop(answer: str) -> str:
    """An answer that never ended is often stuck on one phrase, which is then kept once."""
    loop = LOOP.search(answer, len(answer) - len(answer.lstrip()))
    return answer[: loop.end(1)] if loop else answer


def without_echo(answer: str, head: str) -> str:
    typed = head.strip()
    may_be_doubled = re.fullmatch(r"\s*\w+\s+", head)  # As in `long long`, or `Point Point`.
    is_telling = len(typed) >= MIN_ECHO_CHARS and re.search(r"\w", typed) and not may_be_doubled
    if is_telling and answer.lstrip().startswith(typed):
        answer = answer.lstrip().removeprefix(typed)
        return answer.lstrip() if head[-1].isspace() else answer
    return answer


def repeats_next_line(line: str, below: str) -> bool:
    following = re.search(r"(?m)^[ \t]*\S.*", below)
    next_line = following[0].rstrip() if following else ""
    return line.rstrip().expandtabs(TAB_WIDTH) == next_line.expandtabs(TAB_WIDTH)


def repeats_own_header(line: str, above: str) -> bool:
    """Models often start a function again after its docstring."""
    if not DEFINITION.search(line):
        return False
    depth = indent_width(line)
    for other in reversed(above[-NEARBY_CHARS:].split("\n")):
        if other.strip() and indent_width(other) < depth:
            if other.strip() == line.strip():
                return True
            depth = indent_width(other)
    return False


def within_tag(answer: str, around: Surroundings) -> str:
    """Where `answer` ends a tag or an element that the tail ends, the tail replaces the rest."""
    head, tail = around.head[-BALANCED_CHARS:], around.tail[:BALANCED_CHARS]
    if re.match(r"\s*/?>", tail) and (tag := OPEN_TAG.search(head.replace("=>", "=="))):
        code, depth = bare(tag[0] + answer, "")[len(tag[0]) :], 0
        for mark in re.finditer(r"\s*(/|(?<![=-]))>|[<{}]", code):
            is_nested = balance(tag[0] + code[: mark.start()]).awaited
            if mark[0].endswith(">") and not is_nested and not depth:
                return answer[: mark.start()] + around.tail
            depth += 0 if is_nested else (mark[0] == "<") - mark[0].endswith(">")
    if (closing := TAG.match(tail)) and closing[1]:
        depth = 0
        for other in TAG.finditer(answer):
            depth += (other[2] == closing[2]) * (-1 if other[1] else 1)
            if depth < 0:
                return answer[: other.start()] + around.tail
    return answer


def within_marks(answer: str, around: Surroundings) -> str:
    """Cuts `answer` where it closes emphasis, code or a formula that the tail closes."""
    opened = INLINE_MARK.findall(f"{around.head[-BALANCED_CHARS:]}x")
    closed = INLINE_MARK.findall(f"x{around.tail[:BALANCED_CHARS]}")
    own = next((mark for mark in closed if opened.count(mark) % 2 and closed.count(mark) % 2), "")
    for mark in INLINE_MARK.finditer(answer):
        if own and mark[0] in (own, own[0] * 3):  # Three marks end bold and italics at once.
            return answer[: mark.end() - len(own)] + around.tail * around.tail.startswith(own)
    return answer


def within_cell(answer: str, around: Surroundings) -> str:
    """Cuts `answer` where it would give a row of a Markdown table more cells than the table has."""
    row = around.head + around.tail
    table = around.above.rpartition("\n\n")[2] + around.below[:NEARBY_CHARS].partition("\n\n")[0]
    rule = TABLE_RULE.search(table)
    if not rule and not (row.startswith("|") and "|" in around.tail):
        return answer
    spare = max(0, (rule[0].count("|") if rule else 0) - len(CELL_END.findall(row)))
    ends = list(CELL_END.finditer(answer))
    if rule and rule[0].endswith("|") and 0 < spare <= len(ends) and "|" not in around.tail:
        return answer[: ends[spare - 1].end()]
    padding = leading_space(around.tail)
    return answer[: ends[spare].start()].removesuffix(padding) if ends[spare:] else answer


def without_second_list(answer: str, tail: str) -> str:
    """Before a call's arguments, a model that does not heed the tail writes its own."""
    own = re.match(r"[\w.]*(?=[(\[])", answer)
    if not own or answer[own.end()] != tail[0]:
        return answer
    rejoined = answer.rfind(tail.rstrip()[:LONG_OVERLAP_CHARS])
    chain = answer[own.end() : rejoined]
    is_chained = rejoined > own.end() and not balance(chain).faults
    return answer if is_chained and chain[-1] != CLOSER_OF[tail[0]] else own[0] + tail


def before_tail(answer: str, around: Surroundings, opened: str) -> str | None:
    """Cuts `answer` where it starts to write the tail again. None if no cut fits.

    A closer may be the answer's own or a copy of the tail's. The cut that balances best decides.
    """
    head, tail = around.head[-BALANCED_CHARS:], around.tail.rstrip()[:BALANCED_CHARS]

    @cache
    def faults(inserted: str) -> int:
        return balance(opened + head + inserted + tail).faults

    cuts = []
    for end in range(len(answer)):
        rest = answer[end:].rstrip()
        pairs = enumerate(zip(rest, tail, strict=False))
        overlap = next((i for i, (ours, its) in pairs if ours != its), min(len(rest), len(tail)))
        is_rewrite = overlap >= min(len(rest), len(tail), LONG_OVERLAP_CHARS)
        if overlap and (is_rewrite or faults(answer[:end]) < faults(answer)):
            cuts.append((faults(answer[:end]), -overlap, answer[:end]))
    if not glues(head, tail) and not glues(answer, tail):  # It must not run into a word.
        closers = balance(answer).awaited if answer[-1:] in CLOSER_OF else ""  # `Gap` adds these.
        cuts.append((min(faults(answer), faults(answer + closers)), 0, answer))
    if not cuts:
        return None
    least_faults, _, inserted = min(cuts)
    return inserted if least_faults <= faults("") + inserted.endswith(("{", "(", "[")) else None
