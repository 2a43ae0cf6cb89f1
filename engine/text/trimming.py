"""Where a model's raw text ends, and what is dropped so that it fits the cursor's line."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from midspan.core.insertion_rules import glues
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
    lines_of,
    opens_block,
)
from midspan.engine.text.repeats import (
    lines_before_loop,
    repeats_next_line,
    repeats_own_header,
    without_echo,
    without_loop,
)
from midspan.engine.text.surroundings import (
    NEARBY_CHARS,
    Style,
    Surroundings,
    follow_first_line,
    indent_width,
    leading_space,
    mend_indentation,
)

MAX_LINE_TOKENS, MAX_BLOCK_ANSWER_TOKENS = 48, 160
LAST_LINE = re.compile(r"\s*(\}[)\]]*[;,]?|(end|fi|done|esac)\b[)\]]*[;,]?|until\b.*)")
"""A line that only closes a block, such as `});` or `done`."""
REJOINED_CHARS = 12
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


@dataclass(frozen=True)
class EmptyBlock:
    """The scope of an answer that may fill the block under a header."""

    head: str
    language: str
    header_indent: int
    is_closed_below: bool
    parses: Callable[[str], bool]
    max_lines: int
    max_tokens: ClassVar[int] = MAX_BLOCK_ANSWER_TOKENS

    def is_whole(self, written: str) -> bool:
        return self.end_of(written) is not None

    def may_end(self, written: str) -> bool:
        """Whether these lines leave no bracket or inner block open."""
        code = bare(self.head + written, self.language)
        lines = list(lines_of(code, self.language))
        if not lines or balance(code).awaited or opens_block(lines[-1].code, self.language):
            return False
        return lines[-1].indent <= lines[0].indent or self.parses(written.rstrip())

    def end_of(self, written: str) -> int | None:
        """How much of `written` belongs in the block. None while it may yet go on."""
        text = self.head + written
        *ended, _ = lines = text.split("\n")
        ends = [self._where_block_ends(text)]
        if (kept := lines_before_loop(ended)) < len(ended):
            ends.append(len("\n".join(lines[:kept])))
        first = next((index for index, line in enumerate(ended) if line.strip()), len(ended))
        if len(ended) - first >= self.max_lines:
            ends.append(len("\n".join(lines[: first + self.max_lines])))
        if blanks := re.search(r"(\n[ \t\r]*){3}\n", text):
            ends.append(blanks.start())
        end = min((end for end in ends if end is not None), default=None)
        return None if end is None else max(0, end - len(self.head))

    def _where_block_ends(self, text: str) -> int | None:
        code = bare(text, self.language)
        for number, line in enumerate(lines_of(code, self.language)):
            line_end = code.find("\n", line.offset)
            is_outside = line.indent <= self.header_indent
            if not number:  # Whatever it is, the first line is the model's guess for this line.
                if line_end >= 0 and (is_outside or balance(line.code).stray):
                    return line_end
                continue
            if not is_outside and line.code[0] not in ")]}":
                continue
            awaited = balance(code[: line.offset]).awaited
            if awaited and not (is_outside and awaited[0] == "}"):
                continue
            if self.is_closed_below or line.indent < self.header_indent:
                return line.offset - 1
            # The editor added no closer, so the answer brings its own.
            if line_end < 0 and (len(line.code) < len("until") or CLOSER.match(line.code)):
                return None
            last = LAST_LINE.match(code[line.offset : line_end if line_end >= 0 else None])
            return line.offset + last.end() if last and CLOSER.match(line.code) else line.offset - 1
        return None


def empty_block_at(outline: Outline) -> tuple[int, bool] | None:
    """If the cursor's blank line is in a block that holds only comments and a docstring: the
    indentation of its header, and whether the file closes it."""
    if not outline.enclosing or outline.cursor_kind != "x":
        return None
    header, last = outline.enclosing[0], outline.lines_above[-1]
    # A header of several lines may open its block with its first word, as `def` does in Ruby.
    statement = " ".join(line.code for line in outline.lines_above if line.offset >= header.offset)
    is_wrapped = bool(balance(header.code).awaited) and not balance(statement).faults
    if not opens_block(statement if is_wrapped else last.code, outline.language):
        return None
    # A `case` is part of the statement above it, and has a block of its own.
    indent = last.indent if re.match(r"(case|default|when)\b", last.code) else header.indent
    needs_no_closer = last.code.endswith(":")
    if not outline.lines_below:
        return indent, needs_no_closer
    following = outline.lines_below[0]
    is_closer = bool(CLOSER.match(following.code))
    if following.indent > (last.indent if is_closer else indent):
        return None
    if last.code.endswith("{") and not is_closer and re.match(r"case\b", following.code):
        return None
    is_closed = following.indent >= indent and (is_closer or NEXT_CLAUSE.match(following.code))
    return indent, needs_no_closer or bool(is_closed)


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
