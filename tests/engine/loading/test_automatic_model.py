import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from midspan.core.auditions import Stage, changed_record, models_folder, read_record
from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.engine.loading import automatic_model
from midspan.engine.loading.automatic_model import LADDER, choose, load_engine, models_for
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.machine_profile import TIMED_STARTS, timings
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import BUILT_IN
from midspan.engine.runner.backend_config import NATIVE
from tests.engine.decoding.test_block import decoder_for
from tests.engine.loading.machines import FAST_CPU, GIB, SLOW_CPU, award, card, pretend
from tests.engine.runner.trees import random_adapters
from tests.engine.tiny import open_checkpoint

DRAFTS = str(BUILT_IN / "block-small.drafting.safetensors")


@pytest.fixture(autouse=True)
def new_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(automatic_model, "is_downloaded", lambda preset: True)


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (SLOW_CPU._replace(request_s=0.5), ("block-small", "block-small")),
        (SLOW_CPU._replace(memory_bytes=2 * GIB), ("block-small", "block-small")),
        (SLOW_CPU, ("block-small", "code-small")),
        (SLOW_CPU._replace(request_s=0.04), ("block-medium", "code-medium")),
        (FAST_CPU, ("code-small", "code-medium")),
        (FAST_CPU._replace(memory_bytes=8 * GIB), ("code-small", "code-small")),
        (card(4), ("code-small", "code-small")),
        (card(8), ("code-medium", "code-medium")),
        (card(80), ("code-medium", "code-large")),
    ],
)
def test_the_best_presets_follow_speed_and_memory(machine, expected):
    pretend(machine)
    assert choose(Options(), LADDER) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("code-small", "code-medium")),
        ({"adapter": "none"}, ("code-small", "code-medium")),
        ({"verify": "off"}, ("code-small", "code-small")),
        ({"model": "causal"}, ("causal", "causal")),
        ({"adapter": str(BUILT_IN / "small.safetensors")}, ("small", "small")),
        ({"adapter": DRAFTS, "serves": None}, ("block-small", "code-medium")),
    ],
)
def test_settings_narrow_the_choice(options, expected):
    pretend(FAST_CPU)
    award(*LADDER)
    assert models_for(Options(**options)) == expected


def test_only_a_model_that_passed_and_is_still_here_serves(monkeypatch):
    pretend(card(8))
    assert models_for(Options()).typing == "block-small"
    award("code-medium", stage=Stage.TURNED_DOWN)
    award("code-small", stage=Stage.NEEDS_FIT)
    award("block-medium", stage=Stage.PASSED)
    assert models_for(Options()).typing == "block-medium"
    monkeypatch.setattr(automatic_model, "is_downloaded", lambda preset: False)
    assert models_for(Options()).typing == "block-small"


def test_a_stored_record_opens_and_a_damaged_one_counts_as_none():
    models_folder().mkdir(parents=True)
    stored = shutil.copy(
        Path(__file__).with_name("record-v1.json"), models_folder() / "record.json"
    )
    assert models_for(Options()) == ("code-small", "code-small")
    assert (read_record().agreed_mb, read_record().verdicts["code-small"].layout) == (990, "psm")
    for damaged in ("", "[]", '{"version": 1, "verdicts": {"a": 3}}'):
        stored.write_text(damaged)
        with changed_record() as record:
            assert not record.verdicts


def test_an_adapter_for_no_preset_brings_its_own_model(tiny, tmp_path):
    checkpoint, path = open_checkpoint(tiny("llama")), tmp_path / "mine.safetensors"
    random_adapters(checkpoint).drafting.save(path, checkpoint)
    engine = load_engine(Options(adapter=str(path), device="cpu"))
    assert engine.description == str(tiny("llama"))
    assert engine.pipeline.decoder.runner.backend.max_masks == 4


@pytest.fixture
def loads(monkeypatch, tiny):
    """The presets that were loaded. Those in `loads.broken` fail."""
    record = SimpleNamespace(models=[], broken=set(), verdict="passed")

    def loader(options, progress):
        record.models.append(options.model)
        if options.model in record.broken:
            raise MidspanError("it does not fit")
        pipeline = SimpleNamespace(decoder=decoder_for(tiny("llama")))
        engine = SimpleNamespace(problems=[], config=NATIVE, pipeline=pipeline, larger_model=None)
        return SimpleNamespace(
            load=lambda: engine, options=options, progress=progress, verdict=record.verdict
        )

    monkeypatch.setattr(automatic_model, "Loader", loader)
    return record


def test_the_default_preset_is_timed_at_its_first_few_starts(loads):
    for _ in range(TIMED_STARTS):
        load_engine(Options())
    timed = timings(Options())
    load_engine(Options())
    assert len(timed) == TIMED_STARTS and timings(Options()) == timed


@pytest.mark.parametrize(("threads", "is_slow"), [(0, False), (1024, True)])
def test_time_without_a_core_counts_only_if_our_own_threads_took_it(
    tiny, monkeypatch, threads, is_slow
):
    runner = decoder_for(tiny("llama")).runner
    run = runner.backend.run
    monkeypatch.setattr(runner.backend, "run", lambda batch: time.sleep(0.1) or run(batch))
    automatic_model.time_machine(options := Options(threads=threads), NATIVE, runner)
    assert (timings(options)[0].request_s >= 0.3) is is_slow


def test_a_machine_that_lost_its_timings_finds_its_model_again(loads, monkeypatch):
    monkeypatch.setattr(automatic_model, "time_machine", lambda *_: pretend(FAST_CPU))
    award("block-medium")
    load_engine(Options())
    load_engine(Options())
    assert loads.models == ["block-small", "block-medium", "block-medium"]


def test_invoked_requests_get_the_larger_model(loads):
    pretend(SLOW_CPU)
    award("code-small")
    engines = [
        load_engine(Options(serves=one)) for one in (Trigger.INVOKED, Trigger.AUTOMATIC, None)
    ]
    assert loads.models == ["code-small", "block-small", "block-small"]
    assert [one.larger_model and one.larger_model.name for one in engines] == [
        None,
        None,
        "code-small",
    ]


def test_only_a_model_that_nobody_named_gives_way_to_the_next_best(loads):
    pretend(card(8))
    award(*LADDER)
    loads.broken.add("code-medium")
    [problem] = load_engine(Options()).problems
    assert problem == "`code-small` stands in for code-medium: it does not fit"
    with pytest.raises(MidspanError):
        load_engine(Options("code-medium"))


def test_weights_that_changed_since_their_audition_do_not_serve(loads):
    pretend(card(4))
    award("code-small")
    loads.verdict = None
    [problem] = load_engine(Options()).problems
    assert problem.startswith("`block-small` stands in for code-small: its weights have changed")


def test_a_model_that_must_pass_the_easy_holes_is_refused_if_it_fails(tiny):
    with pytest.raises(MidspanError, match="easy holes"):
        Loader(Options(str(tiny("llama")), device="cpu", must_pass=True)).load()


@pytest.mark.parametrize(("family", "is_warned"), [("llama", True), ("qwen2", False)])
def test_a_model_that_cannot_read_the_suffix_is_named(tiny, family, is_warned):
    engine = Loader(Options(str(tiny(family)), device="cpu", cache=False)).load()
    assert any("fill-in-the-middle" in problem for problem in engine.problems) == is_warned
