"""Downloading, auditioning and fitting, with tiny random models on a mock hub."""

import os
import threading
import time
from types import SimpleNamespace

import pytest

from midspan.core.auditions import Stage, Verdict, models_folder, typing_path
from midspan.core.completion import DownloadMessage
from midspan.core.privacy import Privacy
from midspan.engine import load
from midspan.engine.loading.options import Options
from midspan.engine.training import preparation
from midspan.engine.training.preparation import Preparation, advice, pending
from tests.engine.loading.machines import FAST_CPU, SLOW_CPU, award, card, pretend
from tests.engine.tiny import CODE, open_checkpoint


@pytest.fixture(autouse=True)
def new_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(preparation, "AFTER_TYPING_S", 0)


@pytest.fixture
def here(monkeypatch, tmp_path):
    """The presets that count as downloaded."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    names = {"block-small"}
    is_downloaded = "midspan.engine.loading.automatic_model.is_downloaded"
    monkeypatch.setattr(is_downloaded, lambda preset: preset.name in names)
    return names


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for number in range(10):
        (folder / f"module{number}.py").write_text(f"N = {number}\n{CODE * 12}")
    return folder


def test_nothing_is_downloaded_that_was_not_agreed_to(here):
    pretend(SLOW_CPU)
    assert (pending(Options(), 0), pending(Options(), 990)) == ([], ["code-small"])
    here.add("block-medium")
    assert pending(Options(), 0) == ["block-medium"]
    award("block-medium", "code-small")  # The user has deleted the second since.
    assert pending(Options(), 990) == []


def test_a_card_is_led_to_the_code_model(here):
    pretend(card(24))
    assert advice(Options()).startswith("code-medium should answer better here")
    here.add("code-medium")
    award("code-medium")
    assert not advice(Options())
    pretend(SLOW_CPU)
    assert not advice(Options(verify="off"))
    assert advice(Options()).startswith("code-small should answer better here, when you ask:")


def test_the_next_best_is_tried_and_must_beat_the_model_in_use(here, monkeypatch):
    def prepare(self, name, rival, may_draft):
        tried.append((name, rival))
        here.add(name)
        award(name, stage=stages[name])
        return Verdict(stages[name], "")

    pretend(FAST_CPU)
    stages = {"code-small": Stage.UNAVAILABLE, "block-medium": Stage.FITTED}
    stages["code-medium"], tried = Stage.TURNED_DOWN, []
    monkeypatch.setattr(Preparation, "prepare", prepare)
    Preparation(Options(), [], print).prepare_best(4000)
    assert tried == [
        ("code-small", "block-small"),
        ("block-medium", "block-small"),
        ("code-medium", "block-medium"),
    ]
    assert pending(Options(), 4000) == ["code-small"]  # Only that one is tried again.


@pytest.fixture
def stranger(tiny, monkeypatch, project):
    """A model that passes its audition, but needs a scorer to beat its rival."""
    name, auditions = str(tiny("llama")), []

    def audition(self, loader, rival):
        auditions.append(name)
        return Verdict(Stage.NEEDS_FIT, "it passed", loader.checkpoint.fingerprint)

    def prepare(paths=(project,), report=lambda message, fraction: None, drafts_s=0):
        with Preparation(Options(device="cpu"), paths, report, drafts_s=drafts_s).alone() as work:
            return work.prepare(name)

    monkeypatch.setattr(Preparation, "_audition", audition)
    monkeypatch.setattr(preparation, "SCORER_HOLES", 80)
    monkeypatch.setattr(preparation, "CALIBRATION_HOLES", 10)
    return SimpleNamespace(name=name, prepare=prepare, auditions=auditions)


def test_a_fit_waits_for_enough_code_resumes_and_is_used_from_then_on(stranger, monkeypatch):
    monkeypatch.setattr("midspan.engine.training.plan.SAVE_EVERY_S", 0)
    fractions = []

    def report(message, fraction):
        fractions.extend([fraction] if message.endswith("reading true lines") else [])
        if fractions[-1:] > [0.9] and not was_ended:
            raise SystemExit

    assert stranger.prepare(paths=[]).stage == Stage.NEEDS_FIT
    was_ended = False
    with pytest.raises(SystemExit):
        stranger.prepare(report=report)
    was_ended, fractions[:] = True, []
    assert stranger.prepare(report=report).stage == Stage.FITTED
    assert fractions[0] > 0 and len(stranger.auditions) == 1
    pipeline = load(stranger.name, device="cpu").pipeline
    assert pipeline.calibration == pipeline.decoder.scorer.calibration != (1, 0)
    assert os.name == "nt" or models_folder().stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("before", "after"), [(Stage.PASSED, Stage.FITTED), (Stage.NEEDS_FIT, Stage.TURNED_DOWN)]
)
def test_a_failed_fit_costs_only_the_gain(stranger, tiny, monkeypatch, before, after):
    def fail(plan, progress):
        plan.output.write_text("half")
        raise MemoryError("the card is full")

    award(stranger.name, stage=before, fingerprint=open_checkpoint(tiny("llama")).fingerprint)
    monkeypatch.setattr(preparation, "fit_scorer", fail)
    verdict = stranger.prepare()
    assert verdict.stage == after and verdict.reason.endswith("dropped: the card is full")
    assert not load(stranger.name, device="cpu").pipeline.decoder.scorer


@pytest.mark.parametrize(("least_saving", "max_masks"), [(0.03, 0), (-9, 8)])
def test_drafts_are_kept_only_if_they_pay(stranger, tiny, monkeypatch, least_saving, max_masks):
    """A second's training gives drafts that are all wrong."""
    monkeypatch.setattr(preparation, "LEAST_DRAFT_SAVING", least_saving)
    monkeypatch.setattr(preparation, "DRAFT_TRIAL_HOLES", 3)
    monkeypatch.setattr(preparation, "fit_scorer", lambda plan, progress: 1 / 0)
    award(stranger.name, stage=Stage.PASSED, fingerprint=open_checkpoint(tiny("llama")).fingerprint)
    verdict = stranger.prepare(drafts_s=0.2)
    assert ("masks saved no time" in verdict.reason) == (not max_masks), verdict.reason
    assert load(stranger.name, device="cpu").pipeline.decoder.runner.backend.max_masks == max_masks


def test_the_work_waits_while_the_user_types_but_a_download_does_not(monkeypatch):
    monkeypatch.setattr(preparation, "AFTER_TYPING_S", 60)
    with Preparation(Options(), [], lambda message, fraction: None).alone() as work:
        typing_path().touch()
        work.progress(DownloadMessage("Downloading"), 0.5)
        (step := threading.Thread(target=work.progress, args=("Fitting", 0.5))).start()
        time.sleep(0.1)
        assert step.is_alive()
        os.utime(typing_path(), (0, 0))
        step.join()


def test_files_that_only_the_editor_calls_private_are_not_read(project):
    privacy = Privacy([project])
    privacy.take_editor_settings({"exclude": ["module[1-9].py"]})
    with Preparation(Options(), [project], print, privacy).alone() as work:
        assert [file.path for file in work.files] == ["module0.py"]


def test_a_rule_that_names_a_linked_workspace_holds(project, tmp_path):
    (link := tmp_path / "shop").symlink_to(project)
    (tmp_path / ".midspanignore").write_text("shop/module[1-9].py\n")
    with Preparation(Options(), [link], print, Privacy([link])).alone() as work:
        assert [file.path for file in work.files] == ["module0.py"]


def test_a_language_that_is_switched_off_is_left_out(project):
    (project / "main.go").write_text("package main\n")
    with Preparation(Options(), [project], print, languages_off={"python"}).alone() as work:
        assert [file.path for file in work.files] == ["main.go"]
