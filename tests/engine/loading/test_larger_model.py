import subprocess
import sys
from dataclasses import replace
from threading import Event, Timer

import pytest
import torch

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.core.edits.question import EditQuestion
from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.batching.service import BatchingService
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.driver import CANCELLED, Engine
from midspan.engine.larger_model import LargerModel
from midspan.engine.loading import automatic_model
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import BUILT_IN
from midspan.engine.runner.backend_config import NATIVE, BackendConfig
from tests.engine.loading.machines import SLOW_CPU, award
from tests.engine.tiny import request_at

INVOKED, AUTOMATIC = Request("x"), Request("x", trigger=Trigger.AUTOMATIC)


class Saying(Pipeline):
    def __init__(self, text):
        self.text, self.requests = text, []

    def steps(self, request):
        self.requests.append(request)
        yield from ()
        return Completion(self.text)


class Download:
    def __init__(self):
        self.has_ended, self.starts, self.shown, self.failure = Event(), 0, [], None

    def __call__(self, progress):
        self.starts, self.progress = self.starts + 1, progress
        progress("Downloading", 0.1)
        self.has_ended.wait()
        if self.failure:
            raise self.failure
        return Saying("larger")

    def show(self, *step):
        self.shown.append(step)

    def engine(self, waits=True):
        engine = Engine([NATIVE], lambda config: Saying("usual"), [])
        engine.larger_model = LargerModel("larger", self, self.show if waits else None)
        return engine


@pytest.fixture
def download():
    yield (download := Download())
    download.has_ended.set()


def test_only_an_invoked_completion_loads_it_and_waits_for_it(download):
    engine = download.engine()
    others = (
        AUTOMATIC,
        Request("x", trigger=Trigger.PREPARE),
        Request("", next_edit=EditQuestion((), ())),
    )
    assert ([engine.complete(one).text for one in others], download.starts) == (["usual"] * 3, 0)
    Timer(0.1, download.has_ended.set).start()
    answers = [engine.complete(one).text for one in (INVOKED, AUTOMATIC, INVOKED)]
    assert (answers, download.starts) == (["larger", "usual", "larger"], 1)
    assert download.shown == [("Downloading", 0.1)]


def test_it_writes_the_next_edit_that_was_asked_for_and_is_named(download):
    download.has_ended.set()
    engine, question = download.engine(), EditQuestion((), (), original=("x = 1",))
    assert engine.complete(Request("", next_edit=question)).text == "larger"
    assert engine.summary.endswith(", and larger when you ask")


def test_in_an_editor_the_usual_model_answers_while_the_download_goes_on_unseen(download):
    service = BatchingService(engine := download.engine(waits=False))
    assert service.submit(INVOKED, "one", Event()).result(30).text == "usual"
    download.has_ended.set()
    engine.larger_model._thread.join(30)
    assert service.submit(INVOKED, "one", Event()).result(30).text == "larger"
    assert (download.starts, download.shown) == (1, [])
    service.close()


def test_waiting_counts_against_a_deadline(download):
    engine = download.engine()
    assert engine.complete(Request("x", deadline_s=0.4)).text == "usual"
    assert engine.pipeline.requests[0].deadline_s <= 0.2


def test_a_failure_is_named_and_tried_again_later(download):
    download.failure = MidspanError("offline")
    download.has_ended.set()
    engine = download.engine()
    answers = {(one.text, one.notice) for one in map(engine.complete, [INVOKED] * 2)}
    assert answers == {("usual", "invoked requests get no larger model: offline")}
    assert download.starts == 1
    download.failure, engine.larger_model._starts_at_s = None, 0
    assert replace(engine.complete(INVOKED), cost=Cost()) == Completion("larger")


@pytest.mark.parametrize(("failing", "device"), [({"larger"}, "cuda"), ({"larger", "cuda"}, "cpu")])
def test_a_full_card_loses_the_larger_model_first_and_the_usual_one_only_if_need_be(
    failing, device
):
    class OnCard(Saying):
        def steps(self, request):
            if self.text in failing:
                raise torch.OutOfMemoryError
            return super().steps(request)

    engine = Engine([BackendConfig("cuda"), NATIVE], lambda config: OnCard(config.device), [])
    engine.larger_model = LargerModel("larger", lambda progress: OnCard("larger"), print)
    assert [engine.complete(one).text for one in (INVOKED, AUTOMATIC, INVOKED)] == [device] * 3
    assert engine.problems[0] == "the cuda device ran out of memory, so larger was unloaded"


def test_the_wait_can_be_cancelled(download):
    Timer(0.1, (cancel := Event()).set).start()
    assert download.engine().complete(INVOKED, cancel).reason == CANCELLED


@pytest.mark.weights
@pytest.mark.parametrize(
    "adapter",
    ["auto", str(BUILT_IN / "block-small.drafting.safetensors")],
    ids=["shipped", "named"],
)
def test_the_default_answers_an_invoked_request_as_the_larger_preset_does(
    monkeypatch, tmp_path, block_small, adapter
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(automatic_model, "timed_machine", lambda options: SLOW_CPU)
    award("block-medium", fingerprint=Loader(Options("block-medium")).checkpoint.fingerprint)
    request = request_at("def is_even(number):\n    return |\n", language="python", deadline_s=600)
    engine = load(device="cpu", adapter=adapter)
    answer, expected = engine.complete(request), load("block-medium").complete(request)
    assert (engine.description, answer.text, answer.notice) == (
        "block-small",
        "number % 2 == 0",
        "",
    )
    assert answer.confidence == pytest.approx(expected.confidence, abs=0.02)
    assert answer.confidence != pytest.approx(block_small.complete(request).confidence, abs=0.02)


def test_a_download_that_nobody_waits_for_ends_with_the_program():
    script = """
import time
from midspan.core.completion import Request
from tests.engine.loading.test_larger_model import Engine, LargerModel, NATIVE, Saying

def endless(progress):
    while True:
        progress("Downloading", None)
        time.sleep(0.01)

engine = Engine([NATIVE], lambda config: Saying("usual"), [])
engine.larger_model = LargerModel("larger", endless, None)
print(engine.complete(Request("x")).text)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120) == b"usual\n"
