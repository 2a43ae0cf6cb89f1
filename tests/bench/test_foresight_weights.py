from itertools import islice

import numpy as np
import pytest

from midspan.bench import foresight_weights
from midspan.bench.foresight_weights import Choice, fit_network, holes_in, weights_for
from midspan.engine.decoding.foresight import fitted_weights
from midspan.engine.training.documents import Document
from tests.engine.tiny import CODE


def test_a_clue_that_triples_the_odds_gets_their_logarithm(monkeypatch):
    monkeypatch.setattr(foresight_weights, "EPOCHS", 60)
    rows = np.array([[0, 1], [0, 0]], np.float32)
    fitted = fit_network([Choice(rows, right) for right in [0, 0, 0, 1] * 200])
    weights = {name: tensor.numpy() for name, tensor in fitted.items()}
    scores = np.maximum(rows @ weights["hidden"] + weights["bias"], 0) @ weights["output"]
    assert scores[0] - scores[1] == pytest.approx(np.log(3), abs=0.1)


def test_each_hole_and_its_true_line_are_the_files_own_text(tmp_path):
    holes = list(islice(holes_in([Document("repo", "a.py", "python", CODE)], tmp_path), 80))
    assert all(f"{request.prefix}{line}\n" in CODE for request, line in holes)
    assert {bool(request.hints) for request, _ in holes} == {False, True}
    assert {request.path for request, _ in holes} == {"", "a.py"}


def test_a_fit_has_the_shapes_of_the_weights_that_ship(tiny, tmp_path):
    (tmp_path / "a.py").write_text(CODE)
    fitted = weights_for(tmp_path, holes=4, model=str(tiny("llama")))
    shapes = {name: tuple(tensor.shape) for name, tensor in fitted.items()}
    assert shapes == {name: array.shape for name, array in fitted_weights().items()}
