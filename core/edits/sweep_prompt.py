"""The prompt of Sweep's next-edit models. Its one marker is in Qwen2.5-Coder's vocabulary too."""

from midspan.core.edits.question import EditQuestion, Lines
from midspan.core.edits.words import lines_of

FILE_SEPARATOR = "<|file_sep|>"
END_OF_TEXT = "</s>"
MAX_ADDED_TOKENS, MAX_ADDED_LINES = 128, 6
"""How much longer than the old lines the new ones may be."""


def sweep_files(question: EditQuestion, path: str) -> list[str]:
    """The prompt's parts. Each follows a `FILE_SEPARATOR`, and the model continues the last."""
    path = path or "untitled"
    files = [
        *((f"{path}.diff", "original:", e.old, "updated:", *e.new) for e in question.history),
        (f"original/{path}", *question.original),
        (f"current/{path}", *question.sites[0].old),
    ]
    texts = [*("\n".join(lines) + "\n" for lines in files), f"updated/{path}"]
    return [text.encode(errors="replace").decode() for text in texts]


def written_lines(text: str) -> Lines:
    """The lines that the model wrote, after it had ended the prompt's last line."""
    own = text.partition(FILE_SEPARATOR)[0].removesuffix(END_OF_TEXT)
    return tuple(lines_of(own.removesuffix("\n"))[1:])


def is_whole(question: EditQuestion, text: str) -> bool:
    """Whether the model is past the old lines' end. One that was not tuned for edits writes on."""
    window, lines = question.sites[0].old, written_lines(text.rpartition("\n")[0])
    old, new = ([one.strip() for one in each if one.strip()] for each in (window, lines))
    is_at_end = new[-2:] == old[-2:] and all(new.count(one) >= old.count(one) for one in old[-1:])
    return is_at_end or len(lines) >= len(window) + MAX_ADDED_LINES or FILE_SEPARATOR in text
