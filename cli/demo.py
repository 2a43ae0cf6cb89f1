"""`midspan demo`: watch blocks being drafted, accepted and refused, live from the model."""

import re
import time

import click
from rich.console import Console
from rich.text import Text

from midspan.cli.completers import load_with_progress, mention_better_model
from midspan.cli.flags import engine_options, settings_from_flags
from midspan.core.completion import CURSOR, Completer, Request
from midspan.core.edits.asking import next_edit
from midspan.core.edits.question import Edit
from midspan.core.edits.words import word_diff
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.runner.steps import run_alone

MARGIN = 9
ACCEPTED, OWN, REFUSED, MASK = "bold green", "bold yellow", "red strike", "dim"
LEGEND = Text.assemble(
    "Each pass checks the last drafts and denoises the next masks: ",
    *(("[accepted drafts]", ACCEPTED), ", ", ("the model's own token", OWN), ", "),
    *(("{refused drafts}", REFUSED), " and ", ("masks ░", MASK), ".\n"),
)
HOLES = (
    (
        "python",
        "def mean(numbers):\n    if not numbers:\n        raise ValueError('no numbers')\n"
        "    return <|cursor|>\n",
    ),
    (
        "javascript",
        "function countWords(lines) {\n  let count = 0;\n  for (<|cursor|>\n"
        "    count += lines[i].split(' ').length;\n  }\n  return count;\n}\n",
    ),
    (
        "go",
        "func load(path string) (*Config, error) {\n\tdata, err := os.ReadFile(path)\n"
        "\t<|cursor|>\n\t\treturn nil, err\n\t}\n\treturn parse(data)\n}\n",
    ),
    (
        "python",
        "class Box:\n    def __init__(<|cursor|>):\n        self.width = width\n"
        "        self.height = height\n        self.depth = depth\n",
    ),
)
RENAMED = """def length(head):
    current = head
    count = 0
    while current is not None:
        count += 1
        current = current.next
    return count"""
FIRST_LINE, FIRST_EDIT = 1, "    node = head"


@click.command("demo")
@engine_options
def command(**flags: object) -> None:
    """Fill a few holes, showing each pass, and finish a rename."""
    engine = load_with_progress(settings := settings_from_flags(flags))
    pipeline, console = engine.pipeline, Console(highlight=False, markup=False)
    if hasattr(pipeline.decoder, "drafting"):
        console.print(LEGEND)
    for language, source in HOLES:
        console.rule(language, align="left", style="dim")
        prefix, suffix = source.expandtabs(4).split(CURSOR)
        show_hole(console, pipeline, Request(prefix, suffix, language, wants_prompt=True))
    show_rename(console, engine)
    console.print(f"Your turn: put {CURSOR} in a file, and run `midspan complete FILE`.")
    console.print("For suggestions as you type, install the VS Code or Neovim plugin.")
    mention_better_model(settings)


def show_hole(console: Console, pipeline: Pipeline, request: Request) -> None:
    def show(label: str, *parts: str | tuple[str, str]) -> None:
        console.print(Text.assemble((label.ljust(MARGIN), "dim"), *parts))

    above, _, head = request.prefix.rpartition("\n")
    tail, _, below = request.suffix.partition("\n")
    for line in above.splitlines():
        show("", line)
    show("cursor", head, ("▌", "bold"), tail)

    began_s, task = time.perf_counter(), pipeline.task(request)
    decoded = run_alone(pipeline.decoder.decode(task))
    completion = task.chooser.choose(decoded.candidates)
    elapsed_ms = 1000 * (time.perf_counter() - began_s)
    for number, view in enumerate(decoded.passes, 1):
        show(
            f"pass {number}",
            head + spelt(view.before),
            (f"[{spelt(view.accepted)}]" if view.accepted else "", ACCEPTED),
            (spelt(view.chosen), OWN),
            (f" {{{spelt(view.refused)}}}" if view.refused else "", REFUSED),
            ("░" * view.masks, MASK),
        )
    for other in completion.alternatives[:2]:
        show("or", (head + other.partition("\n")[0] + tail, "dim"))
    show("answer", head, (completion.text.replace("\n", "\n" + " " * MARGIN), ACCEPTED), tail)
    for line in below.splitlines():
        show("", line)
    summary = f"{task.meter.passes} passes and {elapsed_ms:.0f} ms, with those for the other lines"
    console.print(Text(f"\n{' ' * MARGIN}{completion.reason or summary}\n", "dim"))


def show_rename(console: Console, completer: Completer) -> None:
    lines, history = RENAMED.split("\n"), list[Edit]()

    def make(label: str, at: int, new: tuple[str, ...]) -> None:
        console.print(Text(f"{label:<9}", "dim") + as_word_diff(lines[at], "\n".join(new)))
        history.append(Edit(lines[at], new, tuple(lines[:at][-3:])))
        lines[at : at + 1] = new

    console.rule(
        "next edits: you change {old} to [new], and Tab goes on",
        align="left",
        style="dim",
    )
    make("you", cursor := FIRST_LINE, (FIRST_EDIT,))
    for _ in RENAMED.split("\n"):
        if not (
            offer := next_edit(completer, "\n".join(lines), history, cursor, language="python")
        ):
            break
        make(f"Tab {offer.confidence:.0%}", cursor := offer.line, offer.new)
    console.print()


def as_word_diff(old: str, new: str) -> Text:
    text, done = Text(), 0
    for start, stop, added in word_diff(old, new):
        text.append(old[done:start])
        text.append(f"{{{old[start:stop]}}}" * (stop > start), "red strike")
        text.append(f"[{added}]" * bool(added), "bold green")
        done = stop
    return text.append(old[done:])


def spelt(text: str) -> str:
    return re.sub(r"\n *", "⏎", text)
