"""What the shipped scorer does to a model's options. `|` is the cursor."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from midspan.core.completion import Hints, Resolution
from midspan.core.errors import MidspanError
from midspan.engine.decoding.scorer import COLUMNS, Features, Scorer
from midspan.engine.decoding.sequence import Greedy, HealedPrompt, Sequence
from midspan.engine.loading.causal import shipped_scorers
from midspan.engine.runner.causal_runner import Prediction
from midspan.engine.text.gap import gap_for
from midspan.engine.text.matches import Matches
from midspan.engine.text.syntax import count_errors
from tests.engine.text.scripts import TOKEN
from tests.engine.tiny import request_at

VERSION_1 = Path(__file__).with_name("scorer-v1.safetensors")
CALLS = "".join(f"def f{n}(log):\n    log.flush_buffers()\n\n" for n in range(6))


class Words:
    """A vocabulary in which each word is a token."""

    def __init__(self):
        self.pieces = [b"\0", b"\n"]
        self.plain_line_ends, self.without_break = {1: 1}, {}

    def encode_draft(self, text, salt=""):
        words = [word.encode() for word in TOKEN.findall(text)]
        self.pieces += [word for word in words if word not in self.pieces]
        return tuple(map(self.pieces.index, words))

    def spell(self, ids):
        return b"".join(self.pieces[token] for token in ids if token)

    def ranks_starting_with(self, start):
        return range(0)


def weighed(source, odds, hints=None, scorer=None):
    """`odds` are the model's, for the token after a made-up one that adds no text."""
    gap, words = gap_for(request_at(source, language="python"), count_errors), Words()
    prompt = HealedPrompt(words, (0,))
    features = Features(prompt, gap, Matches(gap.around, hints or Hints(), prompt_lines=3))
    scorer = shipped_scorers()[0] if scorer is None else scorer
    greedy = Greedy(prompt, gap, scorer and partial(scorer.weigh, features))
    tokens = [words.encode_draft(text)[0] for text in odds]
    prediction = Prediction(tokens, np.log(list(odds.values())).tolist(), 0.0, 0.0)
    options = greedy.options(Sequence((0,), (1.0,)), {(0,): prediction})
    return {prompt.written(path): probability for probability, path in options}


def trusting():
    """A scorer that follows any match or name, even against a token of 99.9%."""
    hidden = np.array([[name in ("match_share", "proposed_share")] for name in COLUMNS], np.float32)
    return Scorer(hidden, np.zeros(1), np.full(1, 10.0))


def likeliest(*arguments, **fields):
    return next(iter(weighed(*arguments, **fields)))


def test_the_next_lines_indentation_decides_whether_a_block_opens():
    odds = {"if": 0.3, "print": 0.3, "xs": 0.2}
    above = "def f(xs):\n    xs.sort()\n    |\n"
    assert likeliest(above + "        xs.pop()\n    return xs\n", odds) == "if"
    assert likeliest(above + "    xs.pop()\n    return xs\n", odds) != "if"


def test_a_name_that_the_suffix_awaits_wins_though_the_model_did_not_list_it():
    odds = {" x": 0.4, " item": 0.2, " i": 0.1, " value": 0.02}
    source = "def f(xs):\n    for|\n        print({})\n    return xs\n"
    assert likeliest(source.format("shelf"), odds) == " shelf"
    assert likeliest(source.format("xs"), odds) == " x"


def test_the_options_stay_probabilities_and_leave_room_for_other_tokens():
    found = weighed("def f(xs):\n    total = |\n    return total\n", {"0": 0.3, "sum": 0.2})
    assert all(found.values()) and 0.2 < sum(found.values()) < 0.95


def test_a_certain_token_resists_the_matches_that_beat_an_uncertain_one():
    source = CALLS + "def g(log):\n    log.|\n"
    assert likeliest(source, {"info": 0.5, "debug": 0.2}, scorer=trusting()) == "flush_buffers"
    assert weighed(source, {"info": 0.999}, scorer=trusting()) == {"info": pytest.approx(0.999)}


def test_a_model_with_no_scorer_is_not_overruled():
    odds = {"info": 0.5, "debug": 0.2}
    assert weighed(CALLS + "def g(log):\n    log.|\n", odds, scorer=False) == pytest.approx(odds)


def test_a_name_from_the_project_finishes_a_word():
    odds, hints = (
        {"ro": 0.3, "bra": 0.05},
        Hints(resolutions={"": Resolution({"zebra_count": ""}, True)}),
    )
    assert likeliest("from zoo import ze|", odds) == "ro"
    assert likeliest("from zoo import ze|", odds, hints) == "bra_count"


def test_rounding_in_what_the_options_leave_over_changes_nothing():
    source = "def f(xs):\n    xs.ap|\n    return xs\n"
    exact, rounded = (weighed(source, {"pend": 0.6, "ply": 0.4 - left}) for left in (0, 1e-7))
    assert rounded == pytest.approx(exact, rel=1e-4)


def test_a_file_of_version_1_opens_and_gives_later_columns_no_weight():
    scorer = Scorer.read(VERSION_1)
    assert (scorer.base_fingerprint, scorer.calibration) == ("sample", (0.5, -1))
    weighty = {
        name: row.tolist() for name, row in zip(COLUMNS, scorer.hidden, strict=True) if row.any()
    }
    assert weighty == {"ends_line": [2, 0], "match_share": [0, 3]}


@pytest.mark.parametrize("card", [{"version": 2}, {"kind": "drafting"}, {"columns": []}, None])
def test_another_kind_of_file_is_refused_by_name(tmp_path, card):
    with safe_open(VERSION_1, "numpy") as file:
        sound = json.loads(file.metadata()["midspan"])
    metadata = card and {"midspan": json.dumps(sound | card)}
    save_file(load_file(VERSION_1), tmp_path / "other", metadata)
    with pytest.raises(MidspanError, match="other"):
        Scorer.read(tmp_path / "other")
