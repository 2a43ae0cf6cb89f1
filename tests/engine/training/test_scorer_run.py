"""Fitting a scorer and a calibration, for a tiny random model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from midspan.cli import train
from midspan.core.completion import Request
from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.decoding.chooser import NEUTRAL
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.scorer import COLUMNS
from midspan.engine.text.syntax import count_errors
from midspan.engine.training import run, scorer_run
from midspan.engine.training.plan import Plan, State
from tests.engine.decoding.test_block import decoder_for
from tests.engine.tiny import CODE, ask, open_checkpoint


@pytest.fixture
def plan(tiny, tmp_path):
    (tmp_path / "code").mkdir()
    for number in range(4):
        (tmp_path / "code" / f"module{number}.py").write_text(f"{CODE}\nN = {number}\n{CODE}")
    output, model = tmp_path / "scorer.safetensors", str(tiny("llama"))
    return Plan([tmp_path / "code"], output, model, "none", budget_holes=80, held_out_holes=30)


def test_the_command_fits_a_scorer_that_a_preset_can_use(plan, tiny, tmp_path):
    arguments = [*plan.paths, "-o", plan.output, "--model", plan.model, "--objective", "scorer"]
    arguments += ["--holes", 80, "--held-out-holes", 10, "--device", "cpu"]
    result = CliRunner().invoke(train.command, list(map(str, arguments)), catch_exceptions=False)
    assert "with the calibration" in result.output and "no better" not in result.output
    assert not plan.state_path.exists() and str(tmp_path).encode() not in plan.output.read_bytes()

    def engine_for(family):
        preset = tmp_path / "mine.toml"
        preset.write_text(f"checkpoint = '{tiny(family)}'\nscorer = '{plan.output.name}'")
        return load(str(preset), device="cpu")

    engine, source = engine_for("llama"), CODE + "def total(values):\n    for value in val|"
    assert engine.pipeline.calibration == engine.pipeline.decoder.scorer.calibration != (1, 0)
    # A match offers this line even without a scorer, but the random model gives it no probability.
    alone = ask(load(plan.model, device="cpu"), source, max_lines=1)
    assert alone.text == "ues:" and alone.confidence < 1e-6
    # Where the model then ends the line changes with the fit's seed.
    scored = ask(engine, source, max_lines=1)
    assert scored.text.startswith("ues:") and scored.confidence > 0.01
    with pytest.raises(MidspanError, match="fitted for another model"):
        engine_for("qwen2")


def test_a_killed_run_resumes_to_the_same_scorer(plan, monkeypatch):
    monkeypatch.setattr("midspan.engine.training.plan.SAVE_EVERY_S", 0)
    plan, fractions = replace(plan, held_out_holes=1), []

    def progress(message, fraction):
        fractions.extend([fraction] if message == "Reading true lines" else [])

    def kill(message, fraction):
        if plan.state_path.exists():
            raise KeyboardInterrupt

    monkeypatch.setattr(scorer_run, "MIN_ANSWERS", 1)
    monkeypatch.setattr(scorer_run, "fit_calibration", lambda answers: NEUTRAL)
    whole = scorer_run.train_scorer(replace(plan, output=plan.output.with_name("whole")), progress)
    with pytest.raises(KeyboardInterrupt):
        scorer_run.train_scorer(plan, kill)
    with pytest.raises(MidspanError, match="--seed"):
        scorer_run.train_scorer(replace(plan, seed=1), progress)
    with pytest.raises(MidspanError, match="--objective = scorer"):
        next(run.train(plan, progress))
    assert not State(plan, open_checkpoint(Path(plan.model)), "scorer", COLUMNS[1:]).tensors
    fractions.clear()
    resumed = scorer_run.train_scorer(plan, progress)
    assert 0 < fractions[0] < 1 and resumed.holes == whole.holes
    np.testing.assert_allclose(resumed.scorer.output, whole.scorer.output, atol=1e-4)


def test_the_true_indentation_is_the_right_row_at_the_start_of_a_line(tiny):
    pipeline = Pipeline(decoder_for(tiny("llama")), count_errors)
    request = Request("def total(values):\n    for value in values:\n", "\n", "python")
    shallow, deep = (
        scorer_run.choices_along(pipeline, request, f"{indent}result += value")[:, -1].argmax()
        for indent in ("    ", "        ")
    )
    assert shallow != deep


def test_each_choice_has_one_true_row_and_ends_with_the_rest(tiny):
    pipeline = Pipeline(decoder_for(tiny("llama")), count_errors)
    table = scorer_run.choices_along(pipeline, Request(CODE + "pri"), "nt(len(values))")
    *choices, left = np.split(table, table[:, COLUMNS.index("is_rest")].nonzero()[0] + 1)
    assert len(choices) > 3 and not len(left)
    assert {choice[:, -1].sum() for choice in choices} == {1}
