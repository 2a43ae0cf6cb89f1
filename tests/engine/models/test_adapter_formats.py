"""The samples were written once, by the first code to write each version. Never remake them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import (
    CausalAdapter,
    FillMarkers,
    read_adapter,
    write_with_card,
)

VERSION_1, VERSION_2 = (Path(__file__).with_name(f"adapter-v{n}.safetensors") for n in (1, 2))
BASE = SimpleNamespace(
    name="sample", fingerprint="0123", is_causal=True, projection_shapes={"layers.0.out": (3, 2)}
)
DOWN, UP = [[1.0], [-0.5]], [[0.25, 0.0, -2.0]]


def read_version_1(path, base, shape=(3, 2)):
    base = SimpleNamespace(**vars(base) | {"is_causal": False})
    return read_adapter(path, base, {"layers.0.out": shape})[0]


def test_version_1_opens_whole():
    tensors = read_version_1(VERSION_1, BASE)
    down, up = tensors["layers.0.out.down"], tensors["layers.0.out.up"]
    assert (down.tolist(), up.tolist()) == (DOWN, UP)
    with pytest.raises(MidspanError, match=r"nothing in it fits layers\.0\.out"):
        read_version_1(VERSION_1, BASE, shape=(2, 3))


def test_version_2_opens_whole():
    adapter = CausalAdapter.read(VERSION_2, BASE)
    assert (adapter.kind, adapter.markers, adapter.card["holes"]) == ("filling", FillMarkers(), 7)
    assert adapter.embeddings.tolist() == np.arange(16).reshape(8, 2).tolist()
    down, up = adapter.factors("layers.0.out")
    np.testing.assert_allclose(down @ up, np.array(DOWN) @ np.array(UP), atol=0.01)


@pytest.mark.parametrize(
    ("reader", "path"), [(read_version_1, VERSION_2), (CausalAdapter.read, VERSION_1)]
)
def test_each_version_is_refused_for_the_other_kind_of_model(reader, path):
    with pytest.raises(MidspanError, match="diffusion model"):
        reader(path, BASE)


@pytest.mark.parametrize(
    ("reader", "path"), [(read_version_1, VERSION_1), (CausalAdapter.read, VERSION_2)]
)
def test_other_weights_and_damaged_files_are_refused_by_name(reader, path, tmp_path):
    with pytest.raises(MidspanError, match="trained for sample, whose weights other lacks"):
        reader(path, SimpleNamespace(name="other", fingerprint="4567", projection_shapes={}))
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-4])
    with pytest.raises(MidspanError, match="cut is damaged"):
        reader(tmp_path / "cut", BASE)


def test_a_scorer_that_is_given_as_an_adapter_is_called_a_scorer(tmp_path):
    write_with_card(path := tmp_path / "mine", {}, {"version": 1, "kind": "scorer"}, BASE)
    with pytest.raises(MidspanError, match="name it as `scorer` in a preset file"):
        CausalAdapter.read(path, BASE)
