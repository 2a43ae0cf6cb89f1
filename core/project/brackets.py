"""Emptying the brackets and quotes of some code, so that simple patterns can read the rest."""

import re

QUOTES = "\"'`"
BRACKET = r"[(\[{}\])]"
ANGLE = r"(?<=[\w:])<(?![ =<])|(?<![-=])>"  # Those of List<T>, and not of a < b or ->.
DOUBLE_QUOTED = r'"(?:\\.|[^"\\\n])*"'
SINGLE_QUOTED = r"'(?:\\.|[^'\\\n])*'"
C_LEXEME = rf"//.*|/\*[\s\S]*?\*/|{DOUBLE_QUOTED}|`[^`]*`|{BRACKET}|{ANGLE}"
LEXEMES = {
    "python": rf'#.*|"""[\s\S]*?"""|{DOUBLE_QUOTED}|{SINGLE_QUOTED}|{BRACKET}|[{QUOTES}]',
    "rust": rf"""{C_LEXEME}|'\\?.'|\"""",
    "": rf"""{C_LEXEME}|(?<!\w)(?:{SINGLE_QUOTED}|')|["`]""",  # JSX has "don't" outside quotes.
}
# These read flattened text.
STEP = re.compile(  # .name <> () .() [] ?
    r"(?:\s*(?:\.|::)\s*|->)[#$]?\w+\b|(?:::)?< *>|\.?\( *\)|\[ *\]|[?!]"
)
CHAIN = rf"(?:new )?[$@]?(?P<start>[^\W\d]\w*\b|\( *\))(?P<steps>(?:{STEP.pattern})*)"
"""Such as `pool.take()?.jobs[]`."""
LAST_CHAIN = re.compile(rf"(?<![\w.$@)])(?<![\]>](?=\()){CHAIN}\s*\Z")


def flattened(text: str, language: str) -> tuple[str, list[int]]:
    """`text` with spaces for comments and for what closed brackets and quotes hold.

    With it come the offsets of the brackets that are still open, and last of any open quote.
    """
    opened: list[int] = []
    for found in re.finditer(LEXEMES.get(language, LEXEMES[""]), text):
        lexeme, (start, stop) = found[0], found.span()
        if lexeme in "([{<" or lexeme in QUOTES:
            opened.append(start)
            if lexeme in QUOTES:
                break
            continue
        if lexeme in ")]}>":
            while opened and lexeme != ">" and text[opened[-1]] == "<":
                opened.pop()  # It was a comparison after all.
            if not opened or (lexeme == ">" and text[opened[-1]] != "<"):
                continue
            start = opened.pop()
        if lexeme[0] not in "#/":
            start, stop = start + 1, stop - 1
        text = text[:start] + " " * (stop - start) + text[stop:]
    return text, [at for at in opened if text[at] != "<"]


def chain_start(text: str, language: str) -> int:
    """Where the expression that `text` ends in starts. Without one, it is the text's length."""
    found = LAST_CHAIN.search(flattened(text, language)[0])
    return found.start() if found else len(text)


def items_of(text: str, language: str, separators: str = ",") -> list[str]:
    """The parts between those separators that are outside any bracket, without their spaces."""
    item = rf"[^{separators}\s](?:[^{separators}]*[^{separators}\s])?"
    return [text[slice(*one.span())] for one in re.finditer(item, flattened(text, language)[0])]
