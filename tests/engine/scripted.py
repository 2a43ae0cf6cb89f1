"""A pipeline whose model is a function, to test sampling and fitting without weights."""

from typing import NamedTuple

import torch

from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.diffusion.decoder import DiffusionDecoder
from midspan.engine.diffusion.runner import DiffusionRunner
from midspan.engine.models.model import Model
from midspan.engine.runner.batch import TOP_K, Logprobs
from midspan.engine.text.syntax import count_errors
from midspan.kernels.reference import top_logprobs
from tests.engine.tiny import VOCAB_SIZE, encoder_of


class Row(NamedTuple):
    token: int
    place: int
    """Place 0 is the line break before the cursor's line."""
    line_length: int
    """Of a span of known length, in places, if the suffix is short."""


class ScriptedBackend:
    """`predict(row)` gives {token: probability}. The other tokens share the rest."""

    slots, slot_bytes = 4096, 1

    def __init__(self, checkpoint, predict):
        self.predict, self.shift = predict, checkpoint.markers.shift
        model = Model(checkpoint, "cpu", torch.float32)
        self.tables, self.passes, self.window = (model.ranks, model.kinds), [], None

    def run(self, batch):
        places = batch.positions - len(self.window.above)
        lengths = (batch.segments[0].visible * places).max(1) + 1 - len(self.window.below)
        rows = list(map(Row, batch.tokens, places, lengths))
        self.passes += [rows] * bool(len(batch.queries))
        logits = torch.zeros(len(batch.queries), VOCAB_SIZE)
        for query, slot in enumerate(batch.queries[:, 0]):
            named = self.predict(rows[slot - batch.slots[0] + self.shift])
            logits[query] = (1 - sum(named.values())) / VOCAB_SIZE + 1e-9
            logits[query, list(named)] = torch.tensor(list(named.values()))
        asked = torch.tensor(batch.queries[:, 1:]).long()
        return Logprobs.of(top_logprobs(logits.log(), asked, *self.tables, TOP_K).numpy())


def scripted_pipeline(checkpoint, sampler, predict):
    backend = ScriptedBackend(checkpoint, predict)

    def sample(hole):
        backend.window = hole.window
        return sampler(hole)

    decoder = DiffusionDecoder(DiffusionRunner(backend), encoder_of(checkpoint), sample)
    return Pipeline(decoder, count_errors)


def believing(encoder, line, confidence=lambda place: 0.99):
    """A model that expects `line`."""
    ids = [encoder.vocabulary.newline_id, *encoder.encode_line(line)]
    return lambda row: {ids[min(row.place, len(ids) - 1)]: confidence(row.place)}
