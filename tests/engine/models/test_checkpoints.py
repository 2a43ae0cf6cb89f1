"""Each family's traps, and what happens when a model cannot be had."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.models.files import stored_tensors
from midspan.engine.models.llama import Llama
from midspan.engine.models.vocabulary import EXPAND, NEVER, STOP
from midspan.engine.text.surroundings import Surroundings
from tests.engine.tiny import CODE, VOCAB_SIZE, encoder_of, open_checkpoint, random_adapter

CPU = torch.device("cpu")


def token(folder, text):
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    return next(int(number) for number, entry in added.items() if entry["content"] == text)


@pytest.fixture
def copy_of(tiny, tmp_path):
    def copy(family, **config):
        folder = shutil.copytree(tiny(family), tmp_path / family)
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))
        return folder

    return copy


def test_open_dcoder_is_known_by_its_mask_and_not_by_its_configs(tiny):
    markers = open_checkpoint(tiny("dcoder")).markers
    assert (markers.length, markers.shift) == ("calibrated-search", 1)
    assert markers.mask == token(tiny("dcoder"), "<M>")
    assert markers.start == markers.end == ()
    assert open_checkpoint(tiny("qwen2")).is_causal


def test_the_mask_and_ids_without_a_token_are_banned(tiny):
    checkpoint = open_checkpoint(tiny("dcoder"))
    kinds, mask = checkpoint.token_kinds, checkpoint.markers.mask
    assert mask < VOCAB_SIZE - 1
    assert set(kinds[mask:]) == {NEVER}
    assert kinds[encoder_of(checkpoint).encode("value")[0]] == 0


def test_dreamon_starts_with_the_tokenizers_token_and_not_the_configs(tiny):
    folder = tiny("dreamon")
    checkpoint = open_checkpoint(folder)
    above, _, _, below = encoder_of(checkpoint).window(Surroundings.of("a = 1\n", "\nb = 2"), "")
    start, end, expand = (token(folder, f"<|{n}|>") for n in ("beginoftext", "endoftext", "expand"))
    assert (above[0], below[-1]) == (start, end)
    assert (checkpoint.token_kinds[end], checkpoint.token_kinds[expand]) == (STOP, EXPAND)


def test_dreamons_expand_id_is_only_padding_to_its_relatives(tiny):
    padding = token(tiny("dream"), "<|dlm_pad|>")
    assert padding == token(tiny("dreamon"), "<|expand|>")
    assert open_checkpoint(tiny("dream")).token_kinds[padding] == NEVER


def test_llada_is_not_shifted(tiny):
    assert open_checkpoint(tiny("llada")).markers.shift == 0


def test_a_tokenizer_without_tokenizer_json_splits_as_qwens_does(tiny):
    assert not (tiny("dream") / "tokenizer.json").exists()
    built, stored = (open_checkpoint(tiny(name)).vocabulary for name in ("dream", "qwen2"))
    text = CODE + "e\u0301 = 1234"
    assert built.encode(text) == stored.encode(text)


def test_a_head_in_the_file_wins_over_a_config_that_says_tied(tiny, copy_of):
    folder = copy_of("dcoder")
    tensors = load_file(tiny("dcoder") / "model.safetensors")
    save_file(
        tensors | {"lm_head.weight": -tensors["lm_head.weight"]}, folder / "model.safetensors"
    )
    tied, own = (
        Llama(open_checkpoint(one), CPU).logits(torch.ones(1, 32))
        for one in (tiny("dcoder"), folder)
    )
    torch.testing.assert_close(own, -tied)


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("llama", {"model_type": "gpt2"}, "'gpt2' are not supported"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("qwen2", {"use_sliding_window": True}, "sliding"),
        ("qwen2", {"quantization_config": {"quant_method": "awq"}}, "AWQ weights are not"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias"),
        ("qwen2", {"num_hidden_layers": 3}, "damaged or incomplete"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(copy_of, family, config, message):
    with pytest.raises(MidspanError, match=message):
        load(str(copy_of(family, **config)), device="cpu")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
)
@pytest.mark.parametrize("keep", [None, 0, 0.5])
def test_a_broken_download_is_one_line(copy_of, name, keep):
    path = copy_of("modernbert") / name
    if keep is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    with pytest.raises(MidspanError, match=f"has no {name}" if keep is None else "damaged"):
        load(str(path.parent), device="cpu")


def test_an_adapter_for_other_weights_is_refused_by_name(tiny, tmp_path):
    adapter = random_adapter(open_checkpoint(tiny("dcoder")), tmp_path / "a.safetensors")
    with pytest.raises(MidspanError, match=r"trained for \S*dcoder, whose weights \S*modernbert"):
        load(str(tiny("modernbert")), adapter=adapter, device="cpu")


@pytest.mark.parametrize("content", [None, b"", b"not an adapter at all"])
def test_a_missing_or_damaged_adapter_is_named(tiny, tmp_path, content):
    if content is not None:
        (tmp_path / "mine").write_bytes(content)
    with pytest.raises(MidspanError, match="mine"):
        load(str(tiny("modernbert")), adapter=tmp_path / "mine", device="cpu")


def test_a_preset_file_overrides_what_the_checkpoint_implies(copy_of, tmp_path):
    mask = token(copy_of("qwen3"), "<|endoftext|>")
    path = tmp_path / "mine.toml"
    path.write_text(f'checkpoint = "qwen3"\nlength = "search"\nmask_id = {mask}\nlogit_shift = 1')
    markers = load(str(path), device="cpu").pipeline.decoder.encoder.markers
    assert (markers.length, markers.mask, markers.shift) == ("search", mask, 1)


def test_tensors_of_every_float_type_are_read_as_safetensors_reads_them(tmp_path):
    types = {"a": torch.bfloat16, "b": torch.float32, "c": torch.float16, "d": torch.float64}
    tensors = {name: torch.randn(3 + n, 5).to(types[name]) for n, name in enumerate(types)}
    save_file(tensors | {"empty": torch.zeros(0, 2)}, tmp_path / "file", {"note": "odd length"})
    stored = {tensor.name: tensor for tensor in stored_tensors(tmp_path / "file")}
    for name, tensor in tensors.items():
        assert stored[name].read().tolist() == tensor.float().tolist()
        assert stored[name].read(slice(1, 3)).tolist() == tensor[1:3].float().tolist()
    save_file({"levels": torch.zeros(2, dtype=torch.int8)}, tmp_path / "file")
    with pytest.raises(MidspanError, match="I8 weights"):
        list(stored_tensors(tmp_path / "file"))
