"""The causal families' forward pass against transformers'."""

import pytest
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.llama import Llama
from tests.engine.tiny import CODE, open_checkpoint, reference_model


def our_logits(checkpoint, ids):
    model = Llama(checkpoint, torch.device("cpu"))
    rotate = model.rotation(torch.arange(len(ids)))

    def attend(layer, queries, keys_values):
        parts = rotate(queries), rotate(keys_values[0]), keys_values[1]
        return scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)

    return model.logits(model.hidden(torch.tensor(ids), attend, {}))


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@torch.no_grad()
def test_each_family_equals_transformers(tiny, family):
    checkpoint = open_checkpoint(tiny(family))
    ids = checkpoint.vocabulary.encode(CODE)
    expected = reference_model(family)(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(our_logits(checkpoint, ids), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.weights
@torch.no_grad()
def test_real_weights_equal_transformers():
    checkpoint = fetch_checkpoint(find_preset("block-small"), lambda *_: None)
    ids = checkpoint.vocabulary.encode(CODE)
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype="float32")
    expected = model(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(our_logits(checkpoint, ids), expected, atol=5e-3, rtol=1e-3)
