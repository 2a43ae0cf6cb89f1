"""Qwen's real vocabulary, with a back end that follows a script in place of weights.

`python -m tests.engine.decoding.scripted_qwen CURSORS FOLDER...` says how many holes of those
folders' files come back exactly from a model that knows the true text.
"""

import json
import math
import re
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
from safetensors.numpy import save_file

from midspan.bench.real_code import _lines_of_code, read_lines, round_robin
from midspan.core.completion import Request, Trigger
from midspan.core.insertion_rules import TAKES_TAB
from midspan.core.languages import language_of
from midspan.core.sources import find_sources
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.prompts import LAYOUTS
from midspan.engine.loading.causal import GPU_CHUNK_ROWS, CausalBuilder
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.batch import TOP_K, Logprobs
from midspan.engine.runner.causal_runner import CausalRunner
from midspan.engine.text.lexing import bare
from midspan.engine.text.surroundings import plain
from midspan.engine.text.syntax import count_errors
from tests.editors.rig import TOOLS, missing

END, PREFIX, SUFFIX, MIDDLE = "<|endoftext|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"
UNSCRIPTED = 1e-9
TRIGGERS = (Trigger.INVOKED, Trigger.AUTOMATIC)


def qwen_checkpoint(folder):
    if not (tokenizer := TOOLS / "qwen-vocabulary/tokenizer.json").is_file():
        missing("Qwen's vocabulary")
    (folder / "tokenizer.json").symlink_to(tokenizer)
    (folder / "tokenizer_config.json").write_text("{}")
    config = {"model_type": "qwen2", "vocab_size": 151936, "max_position_embeddings": 32768}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"unused": np.zeros((1, 1), np.float32)}, folder / "model.safetensors")
    return Checkpoint("Qwen", folder)


class ScriptedBackend:
    """`script(prefix, suffix, middle)` gives {the next token's bytes: its probability}.

    It sees only what the rows attend to. No bytes stand for the end of the text.
    """

    slots, slot_bytes, max_masks = 16384, 1, 0

    def __init__(self, checkpoint, script=None):
        self.vocabulary, self.kinds = checkpoint.vocabulary, checkpoint.token_kinds
        self.script, special = script, self.vocabulary.special_ids
        self.ids = {piece: i for i, piece in enumerate(self.vocabulary.pieces)}
        self.ids[b""] = special[END]
        self._spellings = list(self.vocabulary.pieces)
        for name, token in special.items():
            self._spellings[token] = b"\0%s\0" % name.encode()
        self._positions, self._texts = np.zeros(self.slots, np.int32), {}

    def run(self, batch):
        self._positions[batch.slots] = batch.positions
        for segment in batch.segments:
            positions = self._positions[segment.keys]
            for row, visible in zip(segment.rows, segment.whole_visibility(), strict=True):
                parents = segment.keys[visible & (positions == batch.positions[row] - 1)]
                before = b"".join(self._texts[parent] for parent in parents)
                self._texts[batch.slots[row]] = before + self._spellings[batch.tokens[row]]
        table = np.array([self._answer(*query) for query in batch.queries.tolist()], np.float32)
        return Logprobs.of(table.reshape(-1, 2 * TOP_K + 2))

    def _answer(self, slot, first_rank, stop_rank, banned_kinds, target):
        _, *parts = self._texts[slot].split(b"\0")
        texts = dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))
        odds = self.script(texts[PREFIX], texts[SUFFIX], texts[MIDDLE])
        odds = {self.ids[piece]: probability for piece, probability in odds.items()}
        allowed = [
            token
            for token in sorted(odds, key=odds.get, reverse=True)
            if first_rank <= self.vocabulary.ranks[token] < stop_rank
            and not self.kinds[token] & banned_kinds
        ]
        top, spare = allowed[:TOP_K], max(0, TOP_K - len(allowed))
        return [
            *top + [0] * spare,
            *[math.log(odds[token]) for token in top] + [-math.inf] * spare,
            math.log(sum(map(odds.get, allowed)) or UNSCRIPTED),
            math.log(odds.get(target, UNSCRIPTED)),
        ]


def pipeline_for(backend, checkpoint, layout="split", chunk_rows=GPU_CHUNK_ROWS):
    builder = CausalBuilder(checkpoint, replace(find_preset("causal"), layout=layout))
    return Pipeline(builder.decoder(CausalRunner(backend, chunk_rows)), count_errors)


def knowing(backend, request, answer):
    """The script of a model that knows the file, and is lost in a prompt that is not part of it.

    Like a real one, it prefers the tokenizer's own tokens, and doubts which one ends the hole.
    """
    vocabulary = backend.vocabulary
    truth = plain(request.prefix + answer + request.suffix).encode()
    cursor, hole_end = (len(plain(request.prefix + text).encode()) for text in ("", answer))

    def script(prefix, suffix, middle):
        start, end = truth.rfind(prefix + middle, 0, cursor + len(middle)), len(truth)
        if start >= 0 and len(prefix) < 64:
            start = 0 if truth.startswith(prefix + middle) else start
        if suffix.strip():
            end = truth.find(suffix, hole_end)
        if min(start, end) < 0 or not (rest := truth[start + len(prefix + middle) : end][:200]):
            return {b"": 1.0}
        starts = (rest[:size] for size in range(1, len(rest) + 1))
        odds = {piece: 1e-4 for piece in starts if piece in backend.ids}
        usual = vocabulary.pieces[vocabulary.encode(rest.decode(errors="replace"))[0]]
        usual = usual if usual in odds else max(odds, key=len)
        code, line_break, _ = usual.partition(b"\n")
        ends_hole = line_break and code.strip() and start + len(prefix + middle + code) >= cursor
        alike = [code, code + b"\n", code + b"\n\n"] if ends_hole else []
        alike = [piece for piece in alike if piece in backend.ids]
        odds |= dict.fromkeys(alike, 0.3)
        return odds | {usual: 0.99 - 0.3 * len({*alike} - {usual})}

    return script


def mid_word(line, code, random):
    places = [found.start() for found in re.finditer(r"(?<=\w)\w", code)]
    return places and (random.choice(places), len(line))


def before_closer(line, code, random):
    """Within a bracket. The rest of the line, from its closer on, is already there."""
    opened, spans = [], []
    for found in re.finditer(r"[][(){}]", code):
        if found[0] in "([{":
            opened.append(found.end())
        elif opened and line[(start := opened.pop()) : found.start()].strip():
            spans.append((start, found.start()))
    if not spans:
        return None
    start, end = random.choice(spans)
    return random.choice([start, random.randrange(start, len(line[:end].rstrip()))]), end


def blank_line(line, code, random):
    return len(line) - len(line.lstrip()), len(line)


def holes_in(paths, cut, random):
    """(kind of cursor, request, true answer), from any line of code of any of `paths`."""
    while True:
        path = random.choice(paths)
        lines, language = [line.rstrip() for line in read_lines(path)], language_of(path)
        indices = sorted(_lines_of_code("\n".join(lines), language))
        for index in random.sample(indices, min(3, len(indices))):
            line = lines[index]
            if line and (span := cut(line, bare(line, language), random)):
                prefix = "\n".join([*lines[:index], line[: span[0]]])
                suffix = "\n".join([line[span[1] :], *lines[index + 1 :]])
                request = Request(prefix, suffix, language, path=path.name, deadline_s=600)
                yield cut.__name__, request, line[slice(*span)]


def holes(folders, count, seed=0):
    """Each folder gives the files of its commonest language."""
    random, streams = Random(seed), []
    for folder in folders:
        paths = sorted(find_sources([folder]))
        [(language, _)] = Counter(map(language_of, paths)).most_common(1)
        paths = [path for path in paths if language_of(path) == language]
        streams += [holes_in(paths, cut, random) for cut in (mid_word, before_closer, blank_line)]
    return list(islice(round_robin(streams), count))


def misses(checkpoint, layout, holes):
    backend = ScriptedBackend(checkpoint)
    pipeline = pipeline_for(backend, checkpoint, layout)
    for number, (kind, request, answer) in enumerate(holes):
        backend.script = knowing(backend, request, answer)
        for trigger in TRIGGERS:
            found = pipeline.complete(replace(request, trigger=trigger, cache_salt=str(number)))
            if found.text != answer:
                line = request.prefix.rpartition("\n")[2], request.suffix.partition("\n")[0]
                yield trigger, kind, request.language, "|".join(line), answer, found


if __name__ == "__main__":
    count, *folders = sys.argv[1:]
    sample = holes(map(Path, folders), int(count))
    print(Counter(request.language for _, request, _ in sample))
    scratch = tempfile.TemporaryDirectory()
    qwen = qwen_checkpoint(Path(scratch.name))
    for layout in LAYOUTS:
        missed = Counter()
        for trigger, *where, answer, found in misses(qwen, layout, sample):
            missed[trigger, found.reason == TAKES_TAB] += 1
            if found.reason != TAKES_TAB:
                print(layout, trigger, *map(repr, [*where, answer, found.text]), found.reason)
        for trigger in TRIGGERS:
            wrong, withheld = missed[trigger, False], missed[trigger, True]
            exact = len(sample) - wrong - withheld
            print(f"{layout}, {trigger}: {exact} exact, {withheld} left to Tab, {wrong} others")
