from random import Random
from types import SimpleNamespace

import pytest

from midspan.engine.decoding import branching
from midspan.engine.decoding.branching import Evidence, Stages, odds_of, reranked
from midspan.engine.decoding.sequence import Sequence
from midspan.engine.runner.causal_runner import Prediction, Query
from midspan.engine.runner.steps import run_alone

CPU_ROW_COST, GPU_ROW_COST = 0.5, 0.001
STAGED = Stages((2, 4, 8), 0.1)


def scored(table, stages=STAGED, row_cost=CPU_ROW_COST, end_shares=None):
    """`table` has each line's logprobs of the suffix. Returns their sums, and each pass's rows."""
    passes = []

    def predict(queries):
        passes.append(len(queries))
        yield from ()
        return [Prediction([], [], 0.0, table[line][token]) for (line, token), *_ in queries]

    runner = SimpleNamespace(row_cost=row_cost)
    writer = SimpleNamespace(runner=runner, predict=predict, cached_predictions=lambda: {}.get)
    queries = [[Query((line, n)) for n in range(len(row))] for line, row in enumerate(table)]
    lines = [Evidence(0.2, share) for share in end_shares or [1.0] * len(table)]
    steps = branching.scored(writer, lines, queries, stages)
    return [line.suffix_logprob for line in run_alone(steps)], passes


def random_table(seed):
    random = Random(seed)
    return [[-random.expovariate(1) for _ in range(random.randint(7, 9))] for _ in range(5)]


def test_a_line_that_the_first_tokens_rule_out_is_read_no_further():
    sums, passes = scored([[-1.0] * 8, [-1.1] * 8, [-5.0] * 2 + [0.0] * 6])
    assert passes == [6, 4, 8]
    assert sums == pytest.approx([-8, -8.8, -10 - 6.6])


def test_a_clear_winner_ends_the_scoring():
    assert scored([[-1.0] * 8, [-5.0] * 8])[1] == [4]


def test_lines_that_the_suffix_cannot_follow_are_not_scored():
    assert scored([[-1.0] * 8] * 3, end_shares=[1.0, 0.0, 0.0])[1] == []


@pytest.mark.parametrize("seed", range(10))
def test_stages_that_drop_nothing_give_the_plain_sums(seed):
    table = random_table(seed)
    sums, _ = scored(table, STAGED._replace(least_odds=0.0))
    assert sums == pytest.approx([sum(row) for row in table])


@pytest.mark.parametrize("seed", range(10))
def test_where_rows_are_cheap_one_pass_gives_the_same_scores(seed):
    table = random_table(seed)
    sums, passes = scored(table, row_cost=GPU_ROW_COST)
    assert len(passes) == 1
    assert sums == scored(table)[0]


def test_reranking_moves_probability_between_sequences_and_leaves_their_shared_start():
    first = Sequence((1, 2, 9), (0.8, 0.5, 1.0))
    second = Sequence((1, 3, 9), (0.8, 0.25, 1.0))
    winner, loser = reranked([first, second], [1, 3])
    assert winner.path == second.path
    assert (winner.probability, loser.probability) == pytest.approx((0.45, 0.15), abs=1e-4)
    assert winner.probabilities[0] == pytest.approx(0.8)


def test_the_suffix_decides_only_among_the_lines_that_reach_it():
    lines = [Evidence(0.3, 1.0, -30.0), Evidence(0.1, 1.0, -5.0), Evidence(0.2, 0.0, -40.0)]
    assert odds_of(lines) == pytest.approx([0.0, 0.4, 0.2], abs=1e-6)
