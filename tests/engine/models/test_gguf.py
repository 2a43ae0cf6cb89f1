import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from safetensors import safe_open

from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import BUILT_IN, find_preset, with_defaults
from midspan.engine.models.causal_adapter import NO_ADAPTERS
from midspan.engine.models.checkpoint import Original, original_of
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.native import NativeBackend, weights_identity
from tests.engine.gguf_writer import write_gguf
from tests.engine.runner.batches import chain
from tests.engine.runner.trees import eager_runner, predict
from tests.engine.tiny import CODE, ask, open_checkpoint

TEXT = CODE + "x = {'é': 12345}  # 世界 🎉\r\n\n\t<|endoftext|>  "


def logprobs(runner):
    [found] = predict(runner, (tuple(range(40, 70)), [Query(target=n) for n in range(50, 90)]))
    return np.array([one.target_logprob for one in found])


@pytest.mark.parametrize(
    "family", ["llama", "qwen2", "qwen3", "dcoder", "dream", "dreamon", "llada"]
)
def test_a_file_in_float32_is_the_same_model_as_its_folder(tiny, tmp_path, family):
    folder = open_checkpoint(tiny(family))
    file = open_checkpoint(write_gguf(tiny(family), tmp_path / "sha256-0123"))
    assert file.markers == folder.markers
    assert file.token_kinds == folder.token_kinds
    assert file.vocabulary.pieces == folder.vocabulary.pieces
    assert file.vocabulary.encode(TEXT) == folder.vocabulary.encode(TEXT)
    found, expected = (logprobs(eager_runner(one, NO_ADAPTERS)) for one in (file, folder))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "error"),
    [("F16", 0.001), ("BF16", 0.005), ("Q8_0", 0.01), ("Q5_1", 0.05), ("Q4_0", 0.11)],
)
def test_quantised_rows_are_read_in_their_order(tiny, tmp_path, kind, error):
    file = open_checkpoint(write_gguf(tiny("llama"), tmp_path / "m.gguf", kind))
    for name, tensor in open_checkpoint(tiny("llama")).tensors.items():
        found, expected = file.tensors[name].read(), tensor.read()
        assert np.linalg.norm(found - expected) <= error * np.linalg.norm(expected)
        np.testing.assert_array_equal(file.tensors[name].read(slice(3, 9)), found[3:9])


def test_a_4_bit_file_runs_on_the_native_pass(tiny, tmp_path):
    file = open_checkpoint(write_gguf(tiny("llama"), tmp_path / "m.gguf", "Q4_0"))
    runner = CausalRunner(NativeBackend(file, NO_ADAPTERS, 256, tmp_path, lambda: 1), 64)
    expected = logprobs(eager_runner(file, NO_ADAPTERS))
    assert np.abs(logprobs(runner) - expected).mean() < 0.2
    no_rows = replace(chain(1, 0, 1), segments=[])
    assert np.isfinite(runner.backend.run(no_rows).top).all()


def test_two_copies_of_one_model_are_packed_apart(tiny, tmp_path):
    identities = set()
    for kind in ("Q8_0", "Q4_0"):
        os.utime(path := write_gguf(tiny("llama"), tmp_path / "m.gguf", kind), (1, 1))
        checkpoint = open_checkpoint(path)
        checkpoint.original = Original("block-small", "0123")
        identities.add(weights_identity(LlamaWeights(checkpoint)))
    assert len(identities) == 2


def test_a_split_file_is_read_from_any_part_and_needs_them_all(tiny, tmp_path):
    write_gguf(tiny("qwen2"), tmp_path / "m.gguf", split_max_tensors=10)
    first, second, third = sorted(tmp_path.iterdir())
    assert open_checkpoint(second).fingerprint == open_checkpoint(tiny("qwen2")).fingerprint
    third.unlink()
    with pytest.raises(MidspanError, match=third.name):
        open_checkpoint(first)


def test_markers_give_a_file_a_code_models_prompt(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_gguf(tiny("qwen2"), tmp_path / "coder.gguf", "Q8_0")
    (tmp_path / "mine.toml").write_text('checkpoint = "coder.gguf"\nprefix_tokens = 99')
    for model, prefix_tokens in (
        ("coder.gguf", find_preset("code-small").prefix_tokens),
        ("mine.toml", 99),
    ):
        checkpoint = fetch_checkpoint(find_preset(model), print)
        preset = with_defaults(find_preset(model), checkpoint)
        assert CausalBuilder(checkpoint, preset).format.reads_suffix
        assert preset.prefix_tokens == prefix_tokens


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"metadata": {"general.architecture": "gemma3"}}, "gemma3"),
        ({"metadata": {"llama.rope.scaling.type": "linear"}}, "linear rotary scaling"),
        ({"metadata": {"tokenizer.ggml.model": "llama"}}, "byte-level BPE"),
        ({"metadata": {"tokenizer.ggml.pre": "tekken"}}, "tekken"),
        ({"tensors": {"rope_freqs.weight": np.ones(4, np.float32)}}, "rope_freqs"),
        ({"tensors": {"blk.0.ffn_up_exps.weight": np.ones(4, np.float32)}}, "ffn_up_exps"),
    ],
)
def test_what_we_would_compute_wrongly_is_refused_by_name(tiny, tmp_path, changes, name):
    with pytest.raises(MidspanError, match=f"m.gguf is not a usable model: .*{name}.*`engine`"):
        open_checkpoint(write_gguf(tiny("llama"), tmp_path / "m.gguf", **changes))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(MidspanError, match="not a GGUF file"):
        load(str(tmp_path / "m.gguf"))


def test_a_file_that_is_cut_anywhere_says_so(tiny, tmp_path):
    path = write_gguf(tiny("llama"), tmp_path / "m.gguf", "Q8_0")
    whole = path.read_bytes()
    for size in (4, 20, 100, *range(500, len(whole) - 32, 1500)):
        path.write_bytes(whole[:size])
        with pytest.raises(MidspanError, match=f"incomplete .*ends early, after {size:,} bytes"):
            open_checkpoint(path)


def test_a_damaged_header_gives_our_error_or_none(tiny, tmp_path):
    path, random = write_gguf(tiny("llama"), tmp_path / "m.gguf", "Q8_0"), Random(0)
    whole, refused = path.read_bytes(), 0
    header_bytes = min(tensor.offset for tensor in open_checkpoint(path).tensors.values())
    for place in random.sample(range(header_bytes), 150):
        path.write_bytes(whole[:place] + random.randbytes(1) + whole[place + 1 :])
        try:
            open_checkpoint(path)
        except MidspanError:
            refused += 1
    assert refused > 75


def test_weights_that_are_not_numbers_are_refused(tiny, tmp_path):
    path = write_gguf(tiny("llama"), tmp_path / "m.gguf", "Q8_0")
    path.write_bytes(path.read_bytes()[:-2000] + b"\xff" * 2000)
    with pytest.raises(MidspanError, match=r"damaged.*not numbers"):
        load(str(path), device="cpu")


@pytest.fixture(scope="module")
def smollm2():
    return fetch_checkpoint(find_preset("block-small"), lambda *_: None)


@pytest.fixture(scope="module")
def smollm2_file(smollm2, tmp_path_factory):
    return write_gguf(smollm2.folder, tmp_path_factory.mktemp("gguf") / "m.gguf", "Q4_0")


@pytest.mark.weights
def test_a_4_bit_copy_of_a_preset_answers_with_its_scorer_and_drafts(smollm2_file):
    engine = load(str(smollm2_file), device="cpu")
    assert (engine.config.precision, engine.problems) == ("int8", [])
    assert engine.pipeline.decoder.scorer and engine.pipeline.decoder.runner.backend.max_masks
    assert ask(engine, "import os\nimport numpy as |\n").text == "np"


@pytest.mark.weights
@pytest.mark.parametrize(("name", "factor"), [("input_layernorm", 1.001), ("mlp.up_proj", 1.3)])
def test_a_fine_tune_is_not_taken_for_the_preset(smollm2_file, name, factor):
    tensors = open_checkpoint(smollm2_file).tensors
    tensor = tensors[key := f"model.layers.15.{name}.weight"]
    assert original_of(tensors).preset == "block-small"
    tuned = replace(tensor, decode=lambda blocks: factor * tensor.decode(blocks))
    assert original_of(tensors | {key: tuned}) is None


@pytest.mark.weights
def test_the_shipped_sample_is_the_presets_first_rows(smollm2):
    with safe_open(BUILT_IN / "block-small.sample.safetensors", "np") as sample:
        assert sample.metadata() == {"fingerprint": smollm2.fingerprint}
        for name in sample.offset_keys():
            rows = sample.get_tensor(name)
            np.testing.assert_array_equal(rows, smollm2.tensors[name].read(slice(len(rows))))
