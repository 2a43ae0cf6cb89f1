"""Fits the network that weighs clues from the suffix against the model, on real lines' true tokens.

python -m midspan.bench.foresight_weights train.jsonl.xz OUTPUT.safetensors
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple, cast

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from midspan.bench.true_lines import greedy_for, predictions, true_steps
from midspan.core.completion import Request
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.indexer import Limits
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.engine import load
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.foresight import LOGPROB_SCALE, Rows, rows_for
from midspan.engine.decoding.greedy import Greedy, Known
from midspan.engine.loading.fallback import Engine
from midspan.engine.training.documents import Document, Lottery, read_documents
from midspan.engine.training.holes import appeal, cut_hole, indent_of, lines_of, suffix_of

HOLES = 24_000
NEIGHBOURING_HOLES = 8
"""They share the time that it takes to read their prefix."""
ALONE_SHARE, HINTED_SHARE = 0.4, 0.3
"""Of files: cut down to one definition, as a new file is; and whole, with the project's hints."""
PYTHON_WEIGHT = 3.0
HIDDEN_UNITS, EPOCHS, BATCH_CHOICES = 96, 16, 256
PEAK_RATE, WEIGHT_DECAY = 0.02, 0.1


class Choice(NamedTuple):
    rows: Rows
    right: int


def fit_network(choices: Sequence[Choice]) -> dict[str, Tensor]:
    """The weights under which the right rows are likeliest."""
    generator = torch.Generator().manual_seed(0)
    rows = [torch.from_numpy(choice.rows) for choice in choices]
    rights, features = torch.tensor([choice.right for choice in choices]), rows[0].shape[1]
    weights = {
        "hidden": torch.randn(features, HIDDEN_UNITS, generator=generator) * features**-0.5,
        "bias": torch.zeros(HIDDEN_UNITS),
        "output": torch.zeros(HIDDEN_UNITS),
    }
    parameters = [weight.requires_grad_() for weight in weights.values()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY)
    steps = EPOCHS * -(-len(choices) // BATCH_CHOICES)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_RATE, steps)
    for drawn in torch.randint(len(choices), (steps, BATCH_CHOICES), generator=generator):
        own = [rows[index] for index in drawn.tolist()]
        batch = pad_sequence(own, batch_first=True)
        is_padding = torch.arange(batch.shape[1]) >= torch.tensor([[len(one)] for one in own])
        hidden = (batch @ weights["hidden"] + weights["bias"]).relu()
        scores = LOGPROB_SCALE * batch[..., 0] + hidden @ weights["output"]
        loss = functional.cross_entropy(scores.masked_fill(is_padding, -torch.inf), rights[drawn])
        torch.autograd.backward(loss)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return {name: weight.detach() for name, weight in weights.items()}


def definition_around(lines: Sequence[str], index: int) -> range:
    starts = [i for i, line in enumerate(lines) if line[:2] == "\n\n" and not indent_of(line)]
    first = max((start for start in starts if start <= index), default=0)
    return range(first, min((start for start in starts if start > index), default=len(lines)))


def hole_at(lines: Sequence[str], index: int, random: Random) -> tuple[str, str, str]:
    """returns: the prefix, the suffix, and the true rest of the line"""
    while not (hole := cut_hole(lines, index, random)).lines:
        pass
    line, indent = lines[index], indent_of(lines[index])
    start = len(line) - len(line.lstrip())
    within = random.randint(start, (start + len(line)) // 2)
    [cursor] = random.choices([start - indent, start, within], (2, 3, 5))
    cursor = len(hole.head) if hole.tail else cursor
    prefix = "".join([*lines[:index], line[:cursor]]).lstrip("\n")
    return prefix, hole.tail + suffix_of(lines, hole, random), line[cursor:]


def holes_in(files: Sequence[Document], folder: Path) -> Iterator[tuple[Request, str]]:
    """Without end, each with its true line. Repositories are written to `folder` and indexed."""

    @cache
    def search_in(repo: str) -> Search:
        for file in (file for file in files if file.repo == repo):
            (folder / repo / file.path).parent.mkdir(parents=True, exist_ok=True)
            (folder / repo / file.path).write_text(file.text, encoding="utf-8")
        return index_now(folder / repo, Settings(), Limits())

    lottery, random = Lottery(files, {"python": PYTHON_WEIGHT}), Random(0)
    while True:
        repo, path, language, text = files[lottery.draw(random)]
        lines, draw = lines_of(text), random.random()
        middle = random.randrange(len(lines))
        if draw < ALONE_SHARE:
            kept = definition_around(lines, middle)
            lines, middle, path = lines[kept.start : kept.stop], middle - kept.start, ""
        places = [i for i in range(1, len(lines)) if appeal(lines[i]) == 1]
        for index in sorted(sorted(places, key=lambda i: abs(i - middle))[:NEIGHBOURING_HOLES]):
            prefix, suffix, line = hole_at(lines, index, random)
            request = Request(prefix, suffix, language, path=path, max_lines=1)
            if draw > 1 - HINTED_SHARE:
                request = with_hints(search_in(repo), folder / repo / path, request, False)
            yield request, line


def choices_along(greedy: Greedy, known: Known, line: str) -> Iterator[Choice]:
    for lane, right in true_steps(greedy, line):
        options = greedy.leaning_options(lane, known)
        if greedy.clues and (found := rows_for(options, greedy.clues, greedy.place(lane))):
            keys = [greedy.added(lane, path)[0] for path in found[0]]
            yield Choice(found[1], [*keys, right].index(right))


def weights_for(corpus: Path, holes: int = HOLES, model: str = "block-small") -> dict[str, Tensor]:
    decoder = cast(BlockDecoder, cast(Engine, load(model)).pipeline.decoder)
    choices: list[Choice] = []
    with tempfile.TemporaryDirectory() as folder:
        for request, line in islice(holes_in(read_documents([corpus]), Path(folder)), holes):
            if (greedy := greedy_for(decoder, request)).clues:
                choices += choices_along(greedy, predictions(decoder, greedy, line), line)
    return fit_network(choices)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [corpus_path, output]:
            save_file(weights_for(Path(corpus_path)), output)
        case _:
            sys.exit(__doc__)
