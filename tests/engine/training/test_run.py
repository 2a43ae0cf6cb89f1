import json
import lzma
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import CausalAdapter
from midspan.engine.training import examples, run
from midspan.engine.training.documents import read_documents
from midspan.engine.training.network import DeviceConfig
from midspan.engine.training.plan import Plan
from midspan.engine.training.run import train
from tests.engine.tiny import CODE, open_checkpoint
from tests.engine.training.adapters import random_adapter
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
    config = DeviceConfig(torch.device("cpu"), rows_per_pack=384, default_step_rows=384)
    monkeypatch.setattr(run, "choose_config", lambda *_: config)
    monkeypatch.setattr(examples, "PASSES_PER_BATCH", 1)
    (tmp_path / "code").mkdir()
    for number in range(4):
        (tmp_path / "code" / f"module{number}.py").write_text(f"{CODE}\nN = {number}\n{CODE}")
    output, model = tmp_path / "out" / "adapter.safetensors", str(tiny("llama"))
    return Plan([tmp_path / "code"], output, model, budget_holes=12, held_out_holes=3, device="cpu")


def test_training_lowers_the_held_out_loss_and_goes_on_from_its_result(tiny, plan):
    plan = replace(plan, model=str(tiny("qwen2")), learning_rate=0.03, budget_holes=70)
    *_, first = quietly(plan)
    assert first.latest.loss < first.before.loss * 0.95
    assert list(plan.output.parent.iterdir()) == [plan.output]
    *_, second = quietly(replace(plan, adapter=str(plan.output), budget_holes=1))
    assert second.before.loss == pytest.approx(first.latest.loss, rel=1e-2)
    assert written(plan).card["holes"] == first.holes + second.holes


def test_drafts_are_learnt_for_a_model_with_a_filling_adapter_which_is_kept(plan, tmp_path):
    base, filling = open_checkpoint(Path(plan.model)), tmp_path / "filling.safetensors"
    random_adapter(base, "filling").save(filling, base)
    unfilled = next(quietly(plan))
    *_, filled = quietly(replace(plan, adapter=str(filling), budget_holes=1))
    assert written(plan).kind == "drafting"
    assert filled.before != unfilled.before
    with pytest.raises(MidspanError, match="exists"):
        next(quietly(replace(plan, adapter=str(filling), output=filling)))


def test_a_killed_run_resumes_to_the_same_adapter(plan, monkeypatch, tmp_path):
    monkeypatch.setattr("midspan.engine.training.plan.SAVE_EVERY_S", 0)
    whole = replace(plan, output=plan.output.with_name("whole"))
    *_, expected = quietly(whole)

    *_, interrupted = islice(quietly(plan), 2)
    other_code = shutil.copytree(plan.paths[0], tmp_path / "other")
    changes = {"PATHS": {"paths": [other_code]}, "--rank": {"rank": 2}, "--seed": {"seed": 1}}
    for name, change in changes.items():
        with pytest.raises(MidspanError, match=f"from a run with {name}"):
            next(quietly(replace(plan, **change)))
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
    monkeypatch.setattr("midspan.engine.training.plan.SAVE_EVERY_S", 0)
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


def test_held_out_files_that_changed_since_a_kill_are_scored_again(plan, monkeypatch):
    monkeypatch.setattr("midspan.engine.training.plan.SAVE_EVERY_S", 0)
    *_, killed = islice(quietly(plan), 2)
    for path in plan.paths[0].iterdir():
        path.write_text(CODE * 3)
    resumed = next(quietly(plan))
    assert resumed.holes == killed.holes
    assert resumed.latest == resumed.before != killed.before


def test_the_time_budget_ends_a_run(plan):
    *_, last = quietly(replace(plan, budget_holes=10**9, budget_s=1e-6))
    assert 0 < last.holes <= 3


def test_a_large_model_needs_consent_and_memory(plan, monkeypatch):
    def fetch(checkpoint, revision, progress, agrees_to):
        raise MidspanError(f"agreed: {agrees_to('15 GB?')}")

    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000, available=0))
    with pytest.raises(MidspanError, match="GiB free"):
        next(quietly(plan))
    monkeypatch.setattr("midspan.engine.loading.download.fetch", fetch)
    with pytest.raises(MidspanError, match="agreed: False"):
        next(quietly(replace(plan, agrees_to=lambda question: False)))


def test_a_credential_in_the_users_code_is_not_learnt(plan):
    (plan.paths[0] / "module0.py").write_text(f'DB_PASSWORD = "made-up-7Hq2"\n{CODE}')
    assert read_documents(plan.paths)[0].text == f"\n{CODE}"


def test_an_absent_language_and_too_few_files_are_refused(plan):
    with pytest.raises(MidspanError, match="names pyton, and the files are python"):
        next(quietly(replace(plan, language_weights={"pyton": 9})))
    with pytest.raises(MidspanError, match="found 1"):
        next(quietly(replace(plan, paths=[plan.paths[0] / "module0.py"])))


def test_a_run_that_diverges_writes_nothing(plan):
    with pytest.raises(MidspanError, match="diverged"):
        list(quietly(replace(plan, learning_rate=1e30)))
    assert not plan.output.exists()


def test_the_trainer_imports_on_a_bare_host():
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_GPU_HOST.split()}));"
        "import midspan.engine.training.run"
    )
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
