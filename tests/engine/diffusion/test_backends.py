"""A diffusion model's passes on each back end, against transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from midspan.core.completion import Request
from midspan.engine.decoding.chooser import Chooser
from midspan.engine.decoding.pipeline import Task
from midspan.engine.diffusion import decoder
from midspan.engine.diffusion.decoder import Hole
from midspan.engine.diffusion.runner import DiffusionRunner, MaskQuery
from midspan.engine.diffusion.torch_backend import TorchBackend
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.causal_adapter import NO_ADAPTERS
from midspan.engine.models.llama import Llama
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.native import NativeBackend
from midspan.engine.runner.static import StaticBackend
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.gap import gap_for
from tests.engine.tiny import CODE, encoder_of, open_checkpoint, reference_model

LLAMA_LIKE = ("dcoder", "dream", "dreamon", "llada")
SLOTS = 1024


@pytest.fixture(scope="module")
def backend_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")

    def build(checkpoint, kind):
        if kind == "torch":
            return TorchBackend(checkpoint, None, "cpu", torch.float32, SLOTS)
        if kind == "native":
            return NativeBackend(checkpoint, NO_ADAPTERS, SLOTS, folder, lambda: 2)
        model = Llama(checkpoint, torch.device("cpu"))
        return {"eager": EagerBackend, "static": StaticBackend}[kind](model, SLOTS)

    return build


def hole_in(checkpoint, backend, salt=""):
    """The file starts with a comment, whose first token the native back end may not precompute."""
    request = Request(f"# sums\n{CODE}x = total(", f")\n{CODE}")
    gap = gap_for(request, lambda *_: 0)
    task = Task(request, gap, Chooser(request, gap))
    encoder, runner = encoder_of(checkpoint), DiffusionRunner(backend)
    return Hole(runner, encoder, encoder.window(gap.around, salt), task, salt)


def lines_of(hole, lengths):
    head, mask = hole.window.head, hole.encoder.markers.mask
    targets = hole.encoder.encode(CODE)
    return [
        (head + [mask] * n, [MaskQuery(len(head) + i, target=targets[i]) for i in range(n)])
        for n in lengths
    ]


def ours(hole, lines, shared_head=()):
    """returns: [queries, the top logprob and the target's]"""
    predictions = run_alone(hole.predict_lines(lines, shared_head))
    return np.array([(one.logprobs[0], one.target_logprob) for one in predictions])


@torch.no_grad()
def theirs(model, checkpoint, hole, lines):
    (above, _, tail, below), found = hole.window, []
    is_never = torch.tensor(checkpoint.token_kinds) == NEVER
    for line, queries in lines:
        logits = model(torch.tensor([above + line + tail + below])).logits[0]
        logprobs = logits.masked_fill(is_never, -torch.inf).log_softmax(-1)
        for query in queries:
            row = logprobs[len(above) + query.row - checkpoint.markers.shift]
            found.append((row.max(), row[query.target]))
    return np.array(found)


@pytest.mark.parametrize(
    ("family", "kind"),
    [(family, kind) for family in LLAMA_LIKE for kind in ("eager", "static", "native", "torch")]
    + [("modernbert", "torch")],
)
def test_each_family_matches_transformers(tiny, backend_of, family, kind):
    """A line of 8 masks is the very context that lines share, so sharing it changes nothing."""
    checkpoint = open_checkpoint(tiny(family))
    hole = hole_in(checkpoint, backend_of(checkpoint, kind))
    lines = lines_of(hole, [3, 12, 8])
    expected = theirs(reference_model(family), checkpoint, hole, lines)
    whole, shared = ours(hole, lines), ours(hole, lines, hole.window.head)
    errors = np.abs(np.concatenate([whole - expected, (shared - expected)[-8:]]))
    # Random weights 32 wide round far worse in int8 than a real model's.
    # A causal mask would be off by 0.6 or more on average.
    mean, most = (0.15, 0.6) if kind == "native" else (1e-4, 1e-3)
    assert errors.mean() < mean and errors.max() < most


def test_lines_that_share_a_pass_do_not_change_each_other(tiny, backend_of):
    checkpoint = open_checkpoint(tiny("dcoder"))
    hole = hole_in(checkpoint, backend_of(checkpoint, "eager"))
    lines, head = lines_of(hole, range(1, 25)), hole.window.head
    together = ours(hole, lines, head)
    assert 1 < hole.task.meter.passes < 4, "the slots should hold many lines, but not all"
    alone = np.concatenate([ours(hole, [line], head) for line in lines])
    np.testing.assert_allclose(together, alone, atol=1e-4)


def test_lines_that_compute_all_of_their_neighbours_are_exact(tiny, backend_of, monkeypatch):
    monkeypatch.setattr(decoder, "OWN_PREFIX_TOKENS", SLOTS)
    monkeypatch.setattr(decoder, "OWN_SUFFIX_TOKENS", SLOTS)
    checkpoint = open_checkpoint(tiny("llada"))
    hole = hole_in(checkpoint, backend_of(checkpoint, "eager"))
    lines = lines_of(hole, [2, 5])
    np.testing.assert_allclose(ours(hole, lines, hole.window.head), ours(hole, lines), atol=1e-4)


def test_a_context_is_computed_once_and_only_for_its_own_salt(tiny, backend_of):
    checkpoint = open_checkpoint(tiny("llada"))
    hole, rows = hole_in(checkpoint, backend_of(checkpoint, "eager"), "owner"), []
    for salt in ("owner", "owner", "other"):
        asking = replace(hole, cache_salt=salt, task=replace(hole.task, meter=Meter()))
        ours(asking, lines_of(hole, [2]), hole.window.head)
        rows.append(asking.task.meter.context_rows)
    assert rows[0] == rows[2] > 100 and rows[1] == 0


@pytest.mark.weights
def test_real_modernbert_matches_transformers_beyond_its_local_window(backend_of):
    checkpoint = fetch_checkpoint(find_preset("small"), lambda *_: None)
    hole = hole_in(checkpoint, backend_of(checkpoint, "torch"))
    assert len(hole.window.above) > 64
    model = transformers.AutoModelForMaskedLM.from_pretrained(checkpoint.folder, dtype="float32")
    lines = lines_of(hole, [4])
    np.testing.assert_allclose(ours(hole, lines), theirs(model, checkpoint, hole, lines), atol=5e-3)
