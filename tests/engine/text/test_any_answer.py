"""For real files, any cursor and any answer, what is offered unasked does no harm."""

import ast
import io
import re
import tokenize
from pathlib import Path
from random import Random

import pytest

from midspan.core.completion import Request, Trigger
from midspan.core.grammars import parse
from midspan.core.languages import language_of
from midspan.engine.decoding.chooser import visible_chars, worth_showing
from tests.engine.text.scripts import decode

ROOT = Path(__file__).parents[3]
FILES = [
    "arena/ranking.py",
    "core/source_text.py",
    "editors/nvim/lua/midspan/keys.lua",
    "editors/vscode/src/install.ts",
]
TRIALS = 150
NOISE = [*"()[]{}\"',:. ", " 0", " x", "```"]
PROSE_NODE = re.compile(r"string|comment|regex")


def hole(lines, random):
    """A line that is being typed: its end is missing, or its middle, or nothing."""
    row = random.choice([row for row, line in enumerate(lines) if line.strip()])
    line = lines[row]
    start = random.randint(len(line) - len(line.lstrip()), len(line))
    ends = [end for end in range(start, len(line) + 1) if is_closed(line[start:end])]
    end = random.choice([len(line), random.choice(ends)])
    prefix = "\n".join([*lines[:row], line[:start]])
    return prefix, line[start:end], "\n".join([line[end:], *lines[row + 1 :]])


def is_closed(text):
    is_paired = all(
        text.count(opener) == text.count(closer) for opener, closer in ("()", "[]", "{}")
    )
    return is_paired and not re.search("['\"`]", text)


def any_answer(lines, rest, random):
    """The true rest of the line, another line's, or either with a slip in it."""
    other = random.choice(lines).strip()
    answer = random.choice([rest, other[random.randint(0, len(other)) :]])
    at = random.randint(0, len(answer))
    return random.choice([answer, answer[:at] + random.choice(NOISE) + answer[at:], answer[:at]])


def open_marks(source, language):
    """By another lexer than the engine's: whether a quote is open, and unmatched brackets."""
    if language == "python":
        tokens = []
        try:
            tokens += tokenize.generate_tokens(io.StringIO(source).readline)
        except (tokenize.TokenError, SyntaxError) as error:
            if "string" in str(error):
                return None
        marks = [
            token.string for token in tokens if token.type in (tokenize.OP, tokenize.ERRORTOKEN)
        ]
    else:
        marks, pending = [], [parse(source.encode(), language)]
        while pending:
            node = pending.pop()
            if node.has_error or not PROSE_NODE.search(node.type):
                pending += node.children
                marks += [node.type.lstrip("$")] * (not node.is_missing)
    if any(marks.count(quote) % 2 for quote in "'\"`"):
        return None
    return sum(
        abs(marks.count(opener) - marks.count(closer)) for opener, closer in ("()", "[]", "{}")
    )


def python_error_at(source):
    """The line and column at which Python gives up, if it does for a token that cannot follow."""
    try:
        ast.parse(source)
    except SyntaxError as error:
        if error.msg == "invalid syntax" or "unmatched" in error.msg:
            return error.lineno, error.offset
    return None


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", FILES)
def test_what_is_offered_unasked_does_no_harm(name):
    lines, language = (ROOT / name).read_text(encoding="utf-8").split("\n"), language_of(Path(name))
    random, shown = Random(name), 0
    for _ in range(TRIALS):
        prefix, removed, suffix = hole(lines, random)
        script = any_answer(lines, removed + suffix.partition("\n")[0], random)
        request = Request(prefix, suffix, language, Trigger.AUTOMATIC, eagerness=0.7, max_lines=1)
        completion, _ = decode(request, script, chance=lambda: random.choice([0.999] * 6 + [0.1]))
        text, case = completion.text, f"{prefix[-60:]}|{suffix[:30]} with {script!r}"
        if not text:
            continue
        shown += 1
        if re.fullmatch(r"\w\w", text[-1] + suffix[:1]):
            assert re.fullmatch(r"\w+", prefix[-1] + text), case
        before, after = (open_marks(prefix + each + suffix, language) for each in ("", text))
        assert before is None or (after is not None and after <= before), case
        if language == "python" and (at := python_error_at(prefix + text + suffix)):
            row, head = prefix.count("\n") + 1, prefix.rpartition("\n")[2]
            assert not (row, len(head)) < at <= (row, len((head + text).rstrip())), case
    assert shown > TRIALS / 5


@pytest.mark.parametrize("eagerness", [0.2, 0.5, 0.8])
def test_stopping_early_changes_nothing_that_is_shown(eagerness):
    random, saved_tokens = Random(eagerness), 0
    line = "total(values) / len(values) + self.counted[0] * other.weight"
    for seed in range(60):
        start = random.randrange(len(line) // 2)

        def ask(eagerness, start=start, seed=seed):
            chances = Random(seed)
            request = Request(
                f"x = {line[:start]}", "", "python", Trigger.AUTOMATIC, (), 9, eagerness
            )
            return decode(request, line[start:], chance=lambda: chances.random() ** 0.2)

        (whole, all_tokens), (part, tokens) = ask(1), ask(eagerness)
        parts = [(visible_chars(whole.text[:chars]), sure) for chars, sure in whole.stops]
        chars = next((whole.stops[i].chars for i in worth_showing(parts, eagerness)), 0)
        assert part.text == whole.text[:chars]
        saved_tokens += all_tokens - tokens
    assert saved_tokens
