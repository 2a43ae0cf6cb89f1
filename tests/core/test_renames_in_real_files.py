"""Rename a local in a real file and take every offer: its uses change, and nothing else does.

The right answer is known without an analysis of scopes. Pygments finds locals whose spelling is
unique in their file. One is picked, and then other locals, members, strings and comments are
given its spelling, as decoys.
"""

import re
import sysconfig
from collections import defaultdict
from pathlib import Path
from random import Random

import pytest
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Name, String

from tests.core.editing import take_offers

ROOT, PACKAGES = Path(__file__).parents[2], Path(sysconfig.get_path("purelib"))
FILES = {
    "python": (ROOT, "engine/text/*.py"),
    "lua": (ROOT, "editors/nvim/lua/midspan/*.lua"),
    "typescript": (ROOT, "editors/vscode/src/*.ts"),
    "javascript": (PACKAGES, "playwright/driver/package/lib/tools/*/*.js"),
    "c": (PACKAGES, "triton/backends/*/*.c"),
    "cpp": (PACKAGES, "torch/include/c10/util/[a-h]*.h"),
}
TYPED = r"(?:const |final )?(?!return|else|goto|using|case)[\w:<>]+ [*&]?"
DECLARATIONS = {"python": "", "ruby": "", "go": "", "lua": "local ", "rust": "let (?:mut )?"}
DECLARATIONS |= dict.fromkeys(["javascript", "typescript"], "(?:const|let) ")
NEW_NAME, RENAMES_PER_LANGUAGE = "fresh_name", 10


def words_by_kind(text, language):
    """Where each word stands: in `code`, after a dot as a `member`, or in `prose`."""
    places = defaultdict(lambda: defaultdict(list))
    for start, token, part in get_lexer_by_name(language).get_tokens_unprocessed(text):
        for word in re.finditer(r"\b[a-z]\w+", part):
            at = start + word.start()
            is_prose = token in String or (token in Comment and token not in Comment.Preproc)
            if is_prose and part != word[0] and text[at - 1] == " ":
                kind = "prose"
            elif token not in Name or token in Name.Builtin or is_prose:
                kind = "unsure"
            else:
                kind = "member" if re.search(r"[\w)\]](\.|->)$", text[:at][-3:]) else "code"
            places[word[0]][kind].append(at)
    return places


def plain_locals(text, language, places):
    """Each name that is declared once, and used only in the rest of its block, with that span."""
    declaration = rf"(?m)^([ \t]+){DECLARATIONS.get(language, TYPED)}([a-z]\w+) :?= "
    for found in re.finditer(declaration, text):
        indent, name = found.groups()
        end = re.compile(rf"\n(?!{indent}|\n|#)").search(text, found.end())
        stop, uses = end.start() if end else len(text), places[name]["code"]
        line_end = text.index("\n", found.end())
        is_plain = len(uses) > 1 and uses[0] == found.start(2) and line_end < uses[1]
        is_plain = is_plain and uses[-1] < stop and not places[name]["unsure"]
        other_roles = (
            rf"\b{name}\b(\s*(:?=[^=]|:|\(|,[\w, ]*:?= )| in\b)|[{{,]\s*{name}\s*(}}|,[^()]*}})"
            rf"|(for|function|lambda|let|def|as|\|)\b[^=\n]*\b{name}\b|\b{name}\b[\w, )]*(=>|->|\|)"
            rf"|(::|\|){name}\b"
        )
        rest = text[line_end:stop]
        headers = re.findall(r"(?m)^\w.*", text[: found.start()])
        is_in_class = headers and re.search(r"\b(class|struct|enum)\b[^(]*\(?[^*]*$", headers[-1])
        is_field = is_in_class and len(indent.expandtabs(4)) <= 4
        is_local = language != "go" or ":=" in found[0]
        if is_plain and is_local and not is_field and not re.search(other_roles, rest):
            yield name, found.start(), stop


def with_words(text, words):
    for at, word in sorted(words.items(), reverse=True):
        text = text[:at] + word + text[re.compile(r"\w+").match(text, at).end() :]
    return text


def renames(text, language, random):
    """The lines, the number and new text of the line that the user changes, and the result."""
    places = words_by_kind(text, language)
    found = list(plain_locals(text, language, places))
    for name, start, stop in random.sample(found, min(len(found), RENAMES_PER_LANGUAGE)):
        decoys = [at for one in places.values() for at in (*one["member"], *one["prose"])]
        decoys = [at for at in decoys if start - 500 < at < stop + 500 and random.random() < 0.5]
        taken = [(start, stop)]
        for other, first, last in found:
            is_apart = all(last < a or b < first for a, b in taken)
            # Python and Ruby have no block scopes, so a function must start in between.
            between = text[min(stop, last) : max(start, first)]
            if is_apart and (language not in ("python", "ruby") or "\ndef " in between):
                decoys += places[other]["code"]
                taken.append((first, last))
        spelled, uses = dict.fromkeys(decoys, name), places[name]["code"]
        first = random.choice(uses)
        before, begun, after = (
            with_words(text, spelled | dict.fromkeys(some, NEW_NAME)).split("\n")
            for some in ([], [first], uses)
        )
        at = text.count("\n", 0, first)
        if max(map(len, after)) <= 400:
            yield before, at, begun[at], after


@pytest.mark.parametrize("language", FILES)
def test_a_local_is_renamed_whole_and_alone(language):
    random, (folder, pattern), count = Random(0), FILES[language], 0
    for path in sorted(folder.glob(pattern)):
        for lines, at, new, result in renames(path.read_text("utf-8"), language, random):
            assert take_offers(lines, at, [new], language) == result, f"{path}:{at + 1}"
            if (count := count + 1) == RENAMES_PER_LANGUAGE:
                return
    pytest.fail(f"Only {count} locals were found")
