import json
import lzma
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import CausalAdapter
from midspan.engine.training.causal import course, run
from midspan.engine.training.causal.documents import read_documents
from midspan.engine.training.causal.shapes import Shapes
from midspan.engine.training.plan import Plan
from midspan.engine.training.run import train
from tests.engine.tiny import CODE, open_checkpoint
from tests.test_layout import NOT_ON_A_BARE_GPU_HOST


def quietly(plan):
    return train(plan, lambda message, fraction: None)


def written(plan):
    return CausalAdapter.read(plan.output, open_checkpoint(Path(plan.model)))


def write_corpus(path, records):
    path.write_bytes(lzma.compress("".join(json.dumps(r) + "\n" for r in records).encode()))
    return path


@pytest.fixture
def plan(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(course, "choose_shapes", lambda *_: Shapes(384, 1, 384, workers=0))
    monkeypatch.setattr(course, "PASSES_WRITTEN_AT_ONCE", 1)
    (tmp_path / "code").mkdir()
    for number in range(4):
        (tmp_path / "code" / f"module{number}.py").write_text(f"{CODE}\nN = {number}\n{CODE}")
    output, model = tmp_path / "out" / "adapter.safetensors", str(tiny("llama"))
    return Plan([tmp_path / "code"], output, model, budget_holes=12, held_out_holes=3, device="cpu")


@pytest.mark.parametrize(("family", "objective"), [("qwen2", None), ("llama", "filling")])
def test_training_lowers_the_held_out_loss(tiny, plan, family, objective):
    plan = replace(plan, model=str(tiny(family)), objective=objective, learning_rate=0.03)
    *_, last = quietly(replace(plan, budget_holes=70))
    assert last.latest.loss < last.before.loss * 0.95
    assert list(plan.output.parent.iterdir()) == [plan.output]
    assert written(plan).kind == (objective or "drafting")


def test_drafts_are_learnt_on_a_filled_model_and_either_adapter_is_trained_further(plan):
    filling = replace(plan, objective="filling", learning_rate=0.1)
    *_, first = quietly(filling)
    *_, second = quietly(replace(filling, adapter=str(plan.output)))
    assert second.before.loss == pytest.approx(first.latest.loss, rel=1e-2)
    assert written(plan).card["holes"] == first.holes + second.holes

    drafting = replace(plan, output=plan.output.with_name("drafting"), budget_holes=1)
    *_, on_filled = quietly(replace(drafting, adapter=str(plan.output)))
    assert written(drafting).kind == "drafting"
    assert "draft 1 accepted" in on_filled.latest.details
    with pytest.raises(MidspanError, match="exists"):
        next(quietly(replace(plan, adapter=str(plan.output))))


@pytest.mark.parametrize("objective", ["drafting", "filling"])
def test_a_killed_run_resumes_to_the_same_adapter(plan, objective, monkeypatch):
    monkeypatch.setattr(run, "SAVE_EVERY_S", 0)
    plan = replace(plan, objective=objective)
    whole = replace(plan, output=plan.output.with_name("whole"))
    *_, expected = quietly(whole)

    *_, interrupted = islice(quietly(plan), 2)
    other = "filling" if objective == "drafting" else "drafting"
    with pytest.raises(MidspanError, match="from a run with --objective"):
        next(quietly(replace(plan, objective=other)))
    first, *_, last = quietly(plan)
    assert 0 < first.holes == interrupted.holes < last.holes == expected.holes
    assert last.before == expected.before
    assert last.latest.loss == pytest.approx(expected.latest.loss)
    for name, tensor in written(whole).tensors.items():
        steps = 1 if tensor.dtype == np.int8 else 1e-5
        np.testing.assert_allclose(written(plan).tensors[name], tensor, atol=steps)


def test_a_corpus_gives_its_text_and_its_edits_are_passed_over(plan, tmp_path):
    names = [f"src/module{number}.py" for number in range(4)]
    files = [{"repo": "a/b", "path": name, "language": "python", "text": CODE} for name in names]
    edit = {"above": ["def total(values):"], "old": "    result = 0", "new": ["    count = 0"]}
    stayed = [{"above": [], "old": "import collections"}]
    runs = [{"path": n, "edits": [edit, edit | {"follows": True}], "stayed": stayed} for n in names]
    paths = [
        write_corpus(tmp_path / "train.jsonl.xz", files),
        write_corpus(tmp_path / "edits.jsonl.xz", runs),
    ]
    plan = replace(plan, paths=paths)
    assert next(quietly(plan)).before == next(quietly(replace(plan, paths=paths[:1]))).before
    with pytest.raises(MidspanError, match="source files"):
        next(quietly(replace(plan, paths=paths[1:])))

    paths[0].write_bytes(paths[0].read_bytes()[:-20])
    with pytest.raises(MidspanError, match=r"train\.jsonl\.xz is damaged"):
        next(quietly(plan))


def test_a_corpus_folder_gives_its_training_text_alone_and_is_credited(tiny, plan, tmp_path):
    own_code, corpus = plan.paths[0], tmp_path / "corpus"
    shutil.copytree(own_code, corpus / "heldout" / "test" / "c+d")
    files = [{"repo": "a/b", "path": f"{n}.py", "language": "python", "text": CODE} for n in "wxyz"]
    text = write_corpus(corpus / "train.jsonl.xz", files)
    assert read_documents([corpus]) == read_documents([text])
    list(quietly(replace(plan, paths=[corpus], budget_holes=1)))
    list(quietly(replace(plan, adapter=str(plan.output), budget_holes=1)))
    assert written(plan).card["repositories"] == ["a/b"]


def test_a_run_that_replaces_its_start_counts_each_hole_once_after_a_kill(plan, monkeypatch):
    monkeypatch.setattr(run, "SAVE_EVERY_S", 0)
    *_, first = quietly(replace(plan, budget_holes=1))
    further = replace(plan, adapter=str(plan.output))
    list(islice(quietly(further), 2))
    *_, second = quietly(further)
    assert written(plan).card["holes"] == first.holes + second.holes


def test_a_preset_may_name_the_adapter_to_be_made_and_its_rank_then_stays(plan, tmp_path):
    preset = tmp_path / "mine.toml"
    preset.write_text(f"checkpoint = '{plan.model}'\nadapter = '{plan.output}'")
    first = replace(plan, model=str(preset), adapter="none", rank=4, budget_holes=1, seed=10**30)
    list(quietly(first))
    assert written(plan).rank == 4
    further = replace(first, adapter="auto", output=tmp_path / "further")
    with pytest.raises(MidspanError, match="has rank 4: --rank 16 needs --adapter none"):
        next(quietly(replace(further, rank=16)))


def test_a_budget_too_small_for_one_step_writes_nothing(plan):
    with pytest.raises(MidspanError, match="before the first step"):
        list(quietly(replace(plan, step_rows=100_000, budget_holes=1)))
    assert not plan.output.exists()


def test_a_teacher_changes_what_is_learnt_and_must_share_the_tokens(tiny, plan):
    alone = replace(plan, objective="filling", budget_holes=1)
    taught = replace(alone, output=plan.output.with_name("taught"), teacher=plan.model)
    for changes, message in (
        ({"teacher": str(tiny("qwen2"))}, "other tokens"),
        ({"teacher": str(tiny("modernbert"))}, "not a causal model"),
        ({"objective": None}, "needs --objective filling"),
    ):
        with pytest.raises(MidspanError, match=message):
            next(quietly(replace(taught, **changes)))
    (*_, first), (*_, second) = quietly(alone), quietly(taught)
    assert first.before == second.before
    assert first.latest != second.latest


def test_a_run_that_diverges_writes_nothing(plan):
    with pytest.raises(MidspanError, match="diverged"):
        list(quietly(replace(plan, objective="filling", learning_rate=1e30)))
    assert not plan.output.exists()


def test_the_trainer_imports_on_a_bare_host():
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_GPU_HOST.split()}));"
        "import midspan.engine.training.run"
    )
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
