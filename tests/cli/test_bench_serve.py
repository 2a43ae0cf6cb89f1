"""The benchmark, through the real `midspan serve` around an engine that answers at once."""

import json
import sys
from contextlib import nullcontext
from threading import Barrier, Event
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from midspan.bench.llama_server import LlamaServer
from midspan.bench.serve_sides import llama_side, running
from midspan.bench.serve_sweep import BATCHED, UNBATCHED, measure_neighbour, sweep
from midspan.cli import bench, completers
from midspan.core.completion import Completion, Cost
from midspan.core.errors import MidspanError
from tests.bench.rigs import llama_stand_in, write_code

SERVER = """
from concurrent.futures import Future
from midspan.cli import main, serve
from midspan.core.completion import Completion, Cost
from midspan.core.service import Load

class Instant:
    def __init__(self, settings, progress, batches, **_):
        self.tokens = 40 if batches else 10
        assert settings.model == "chosen" or batches
        self.description = "chosen"

    def submit(self, request, client, cancel):
        future = Future()
        future.set_result(Completion("x", cost=Cost(tokens=self.tokens, elapsed_ms=1e-3)))
        return future

    def load(self):
        return Load()

serve.build_service = Instant
main.main()
"""


def test_both_servers_and_the_baseline_are_swept_in_one_run(tmp_path, monkeypatch):
    monkeypatch.setattr(completers, "MIDSPAN", (sys.executable, "-P", "-c", SERVER))
    monkeypatch.setenv("MIDSPAN_API_KEY", "for the user's own server, not for ours")
    with llama_stand_in() as (url, bodies):
        arguments = [str(write_code(tmp_path / "code")), "--clients=2", "--clients=1", "--json"]
        result = CliRunner().invoke(bench.command, ["serve", *arguments, "--against", url])
    assert result.exit_code == 0, result.output

    assert json.loads(result.stdout)["setup"]["loaded"] == "chosen"
    cells = [SimpleNamespace(**cell) for cell in json.loads(result.stdout)["cells"]]
    warm = {(cell.side, cell.clients): cell for cell in cells if not cell.is_cold}
    assert len(warm) == 6 and {cell.requests for cell in warm.values()} == {4}
    tokens = [
        warm[side, 2].tokens_per_s / warm[side, 2].requests_per_s for side in (BATCHED, UNBATCHED)
    ]
    assert tokens == pytest.approx([40, 10])
    assert [body["cache_prompt"] for body in bodies] == ([False] * 2 + [True] * 4) * 2
    assert len({(body["id_slot"], body["prompt"]) for body in bodies}) == 2 * 3
    on, off = warm[BATCHED, 1], warm[UNBATCHED, 1]
    assert on.waited_p50_ms > 0 and on.times_unbatched == on.requests_per_s / off.requests_per_s
    assert json.loads(result.stdout)["neighbour"]["keys"] == 1


def test_as_many_clients_as_asked_for_are_in_flight_on_the_same_work():
    meeting, typed = Barrier(3, timeout=30), []

    def typist(keys):
        meeting.wait()
        typed.append(keys)
        return Completion("x", cost=Cost(rows=1, elapsed_ms=1e6))

    cell, *_ = sweep(lambda batches: nullcontext([typist] * 3), [3], keys=2)
    assert typed == [0, 0, 0, 1, 1, 1, 2, 2, 2] * 2
    assert cell["waited_p50_ms"] == pytest.approx(cell["p50_ms"] - 1e6)


def test_the_crowded_key_is_typed_while_the_next_file_is_being_opened():
    calm, opening, typed = [], Event(), Event()

    def alone(keys):
        calm.append(keys)
        return Completion("x")

    def types(keys):
        if keys:
            assert opening.wait(30)
            typed.set()
        return Completion("x")

    def opens(keys):
        opening.set()
        assert typed.wait(30)

    cost = measure_neighbour([alone] * 2, [types, opens])
    assert calm == [0, 1, 0]
    assert cost["ratio_p50"] == pytest.approx(cost["beside_p50_ms"] / cost["alone_p50_ms"])


def test_a_baseline_with_too_few_slots_is_refused():
    with llama_stand_in() as (url, _), pytest.raises(MidspanError, match="-np 3"):
        llama_side(LlamaServer(url), [None] * 3)


def test_a_server_that_does_not_start_is_quoted():
    command = [sys.executable, "-c", "raise SystemExit('no such model')"]
    with pytest.raises(MidspanError, match="no such model"), running(command):
        pass
