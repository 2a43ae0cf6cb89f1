"""demo, doctor and train."""

from threading import Event

import pytest
from click.testing import CliRunner

from midspan.cli import completers, demo, doctor
from midspan.core.completion import Request, Trigger
from midspan.core.schema import Settings
from midspan.engine.loading.causal import CPU_SLOTS
from midspan.engine.loading.download import TooLargeError
from midspan.engine.loading.loader import Loader
from midspan.engine.runner.backend_config import Hardware
from tests.engine.tiny import CODE


@pytest.mark.weights
def test_the_demo_shows_masks_giving_way_to_code(small, monkeypatch):
    monkeypatch.setattr(demo, "load_with_progress", lambda settings: small)
    result = CliRunner().invoke(demo.command, catch_exceptions=False)
    assert result.output.count("pass 1 ") == result.output.count("answer  ") == len(demo.HOLES)
    assert "░" in result.output
    assert "if err != nil {" in result.output
    assert "{current}[node] = {current}[node].next" in result.output


def test_doctor_names_the_route_and_each_problem(tiny, monkeypatch):
    monkeypatch.setenv("MIDSPAN_THREADS", "many")
    result = CliRunner().invoke(doctor.command, ["--model", tiny("modernbert"), "--device", "cpu"])
    assert result.exit_code == 1
    for expected in ("cpu, float32", "filled 0 of 3 easy holes", "MIDSPAN_THREADS"):
        assert expected in result.output


def test_doctor_explains_an_unused_card():
    no_card = Hardware(None, has_mps=False, has_triton=True)
    assert "install a CUDA build" in doctor.unused_card(no_card, True, torch_has_cuda=False)[0]
    assert "update its driver" in doctor.unused_card(no_card, True, torch_has_cuda=True)[0]
    assert doctor.unused_card(no_card, False, torch_has_cuda=False) == []


def test_in_an_editor_the_default_stands_in_for_a_model_that_does_not_fit(tiny, monkeypatch):
    def loader(options, progress):
        if options.model != "block-small":
            raise TooLargeError("it needs 28 GiB")
        return Loader(type(options)(str(tiny("modernbert")), device="cpu"))

    monkeypatch.setattr("midspan.engine.loading.automatic_model.Loader", loader)
    engine = completers.build_local(Settings(model="dreamon"), None)
    assert (
        engine.complete(Request("x")).notice
        == "`block-small` stands in for dreamon: it needs 28 GiB"
    )
    service = completers.build_service(Settings(model="dreamon"), None, in_editor=True)
    service.close()
    assert engine.description == service.description == str(tiny("modernbert"))


@pytest.mark.parametrize(("in_editor", "stays_warm"), [(False, True), (True, False)])
def test_only_a_team_server_keeps_twenty_clients_files_warm(tiny, in_editor, stays_warm):
    settings = Settings(model=str(tiny("llama")), device="cpu", temperature=1.0)
    service = completers.build_service(settings, None, in_editor=in_editor)

    def rows_read(client):
        request = Request(CODE * 9, trigger=Trigger.PREPARE, path=f"{client}.py")
        return service.submit(request, str(client), Event()).result(60).cost.context_rows

    assert sum(map(rows_read, range(20))) > CPU_SLOTS
    assert (rows_read(0) == 0) is stays_warm
    service.close()
