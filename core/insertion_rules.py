"""What no insertion may do at its ends. The engine checks answers, and the server their rests."""

import re

TAKES_TAB = "it would take a Tab that was meant to indent"


def glues(left: str, right: str) -> bool:
    """Whether a word would run from the one text into the other."""
    return re.fullmatch(r"\w\w", left[-1:] + right[:1]) is not None


def takes_indenting_tab(head: str, text: str, tail: str) -> bool:
    """Head and tail are the cursor's line. Tab accepts, and before any code it also indents."""
    if head.strip():
        return False
    if tail.strip():
        return text[:1].isspace() or tail[:1].isspace()
    return not re.search(r"\w", text)


def opens_bracket(text: str) -> bool:
    """It only counts brackets, so it needs no lexer for the language."""
    return any(
        text.count(opener) > text.count(closer) for opener, closer in zip("([{", ")]}", strict=True)
    )
