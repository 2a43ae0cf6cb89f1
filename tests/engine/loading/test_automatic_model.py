from types import SimpleNamespace

import pytest

from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.engine.loading import automatic_model
from midspan.engine.loading.automatic_model import TWO_CORE_REQUEST_S, load_engine, preset_for
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import BUILT_IN
from midspan.engine.runner.backend_config import NATIVE, Card, Hardware
from tests.engine.decoding.test_block import decoder_for
from tests.engine.runner.trees import random_adapters
from tests.engine.tiny import open_checkpoint

DRAFTS = str(BUILT_IN / "block-small.drafting.safetensors")


@pytest.fixture(autouse=True)
def unmeasured_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def with_card(monkeypatch, free_gib):
    card = Card("card", (9, 0), free_gib * 2**30) if free_gib else None
    monkeypatch.setattr(Hardware, "probe", lambda device: Hardware(card, False, True))


@pytest.mark.parametrize(
    ("free_gib", "options", "expected"),
    [
        (0, {}, "block-small"),
        (2, {}, "block-small"),
        (24, {}, "block-medium"),
        (24, {"adapter": str(BUILT_IN / "small.safetensors")}, "small"),
        (24, {"adapter": "none"}, "block-medium"),
        (24, {"adapter": DRAFTS}, "block-small"),
        (24, {"model": "causal"}, "causal"),
    ],
)
def test_the_default_follows_the_card_and_the_adapter(monkeypatch, free_gib, options, expected):
    with_card(monkeypatch, free_gib)
    assert preset_for(Options(**options)) == expected


def test_an_adapter_for_no_preset_brings_its_own_model(tiny, tmp_path):
    checkpoint, path = open_checkpoint(tiny("llama")), tmp_path / "mine.safetensors"
    random_adapters(checkpoint).drafting.save(path, checkpoint)
    engine = load_engine(Options(adapter=str(path), device="cpu"))
    assert engine.description == str(tiny("llama"))
    assert engine.pipeline.decoder.runner.backend.max_masks == 4


@pytest.fixture
def loads(monkeypatch, tiny):
    """The presets that were loaded. Those in `loads.broken` fail."""
    record = SimpleNamespace(models=[], broken=set())

    def loader(options, progress):
        record.models.append(options.model)
        if options.model in record.broken:
            raise MidspanError("it filled 0 of 3 easy holes")
        pipeline = SimpleNamespace(decoder=decoder_for(tiny("llama")))
        engine = SimpleNamespace(problems=[], config=NATIVE, pipeline=pipeline, larger_model=None)
        return SimpleNamespace(load=lambda: engine, options=options, progress=progress)

    monkeypatch.setattr(automatic_model, "Loader", loader)
    return record


@pytest.mark.parametrize(
    ("share", "expected"),
    [(0.3, ["block-small", "block-medium", "block-medium"]), (0.5, ["block-small", "block-small"])],
)
def test_a_fast_cpu_gets_the_larger_preset_and_is_timed_once(monkeypatch, loads, share, expected):
    with_card(monkeypatch, 0)
    times = iter([share * TWO_CORE_REQUEST_S])
    monkeypatch.setattr(automatic_model, "request_seconds", lambda runner: next(times))
    load_engine(Options())
    load_engine(Options())
    assert loads.models == expected


@pytest.mark.parametrize(
    ("available_gib", "options", "gets_larger"),
    [
        (4, {}, True),
        (2, {}, False),
        (4, {"cache": False}, False),
        (8, {"verify": "off"}, False),
        (8, {"model": "block-small"}, False),
        (8, {"adapter": "none"}, True),
    ],
)
def test_invoked_requests_get_the_larger_preset_where_memory_allows(
    monkeypatch, loads, available_gib, options, gets_larger
):
    with_card(monkeypatch, 0)
    memory = SimpleNamespace(available=available_gib * 2**30)
    monkeypatch.setattr(automatic_model.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(automatic_model, "request_seconds", lambda runner: TWO_CORE_REQUEST_S)
    engines = [
        load_engine(Options(serves=serves, **options))
        for serves in (Trigger.INVOKED, Trigger.AUTOMATIC, None)
    ]
    assert loads.models == ["block-medium" if gets_larger else "block-small", *["block-small"] * 2]
    assert [bool(engine.larger_model) for engine in engines] == [False, False, gets_larger]


def test_drafts_of_your_own_keep_their_model_and_the_larger_one_beside_it(monkeypatch, loads):
    with_card(monkeypatch, 0)
    monkeypatch.setattr(automatic_model, "SPARE_MEMORY_BYTES", 0)
    monkeypatch.setattr(automatic_model, "request_seconds", lambda runner: 0.0)
    assert load_engine(Options(adapter=DRAFTS, serves=None)).larger_model
    masked = str(BUILT_IN / "small.safetensors")
    assert not load_engine(Options(adapter=masked, serves=None)).larger_model
    assert loads.models == ["block-small", "small"]


def test_only_a_model_that_nobody_named_is_replaced(monkeypatch, loads):
    with_card(monkeypatch, 24)
    loads.broken.add("block-medium")
    [problem] = load_engine(Options()).problems
    assert problem == "`block-small` stands in for block-medium: it filled 0 of 3 easy holes"
    with pytest.raises(MidspanError):
        load_engine(Options("block-medium"))


def test_a_model_that_must_pass_the_easy_holes_is_refused_if_it_fails(tiny):
    with pytest.raises(MidspanError, match="easy holes"):
        Loader(Options(str(tiny("llama")), device="cpu", must_pass=True)).load()


@pytest.mark.parametrize(("family", "is_warned"), [("llama", True), ("qwen2", False)])
def test_a_model_that_cannot_read_the_suffix_is_named(tiny, family, is_warned):
    engine = Loader(Options(str(tiny(family)), device="cpu", cache=False)).load()
    assert any("fill-in-the-middle" in problem for problem in engine.problems) == is_warned
