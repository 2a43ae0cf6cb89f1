"""From one query's logits to its few numbers, so that no logits reach Python."""

import math

from midspan.kernels.cpu.builder import F32, I32, Code, Ref, Value, array
from midspan.kernels.cpu.layout import TOP_K, Shape
from midspan.kernels.cpu.maths import exp, log

NEVER = 1
"""The bit of a token's kind that takes it out of the distribution."""
STEP = 16


def choose(code: Code, shape: Shape, job: Ref, logits: Ref, query: Ref, choice: Ref) -> None:
    """logits: [vocabulary], overwritten; query: QUERY -> choice: CHOICE"""
    ranks, kinds = job.ranks.follow(), job.kinds.follow()
    first_rank, stop_rank = query.first_rank.load(), query.stop_rank.load()
    banned_kinds = query.banned_kinds.load()

    def is_allowed(token: Value) -> Value:
        rank, is_kind = ranks[token].load(STEP), (kinds[token].load(STEP) & banned_kinds).equals(0)
        return (rank >= first_rank) & (rank < stop_rank) & is_kind

    choice.top_tokens.store([0] * TOP_K)
    choice.top.store([-math.inf] * TOP_K)
    peaks = code.variable(-math.inf, F32, STEP)
    with code.range(shape.vocabulary, step=STEP) as token:
        exists = (kinds[token].load(STEP) & NEVER).equals(0)
        values = exists.select(logits[token].load(STEP), -math.inf)
        logits[token].store(values)
        peaks.set(peaks.get().max(values))
        candidates = is_allowed(token).select(values, -math.inf)
        with code.when((candidates > choice.top[TOP_K - 1].load()).any()):
            spilled = code.local(array(F32, STEP))
            spilled.store(candidates)
            with code.range(STEP) as lane:
                insert(choice, (token + lane).to(I32), spilled[lane].load())

    peak, allowed_peak = peaks.get().fold(Value.max), choice.top.load()
    total, allowed_total = (code.variable(0, F32, STEP) for _ in range(2))
    with code.range(shape.vocabulary, step=STEP) as token:
        weights = exp(logits[token].load(STEP) - peak)
        total.add(weights)
        allowed_total.add(is_allowed(token).select(weights, 0))
    with code.when(allowed_peak < peak):  # Beside a far likelier token, their weights may be 0.
        allowed_total.set(0)
        with code.range(shape.vocabulary, step=STEP) as token:
            weights = exp(logits[token].load(STEP) - allowed_peak)
            allowed_total.add(is_allowed(token).select(weights, 0))
    whole = peak + log(total.get().sum())
    # The sum is at least 1, or else nothing is allowed and the peak is -inf.
    choice.allowed.store(allowed_peak + log(allowed_total.get().sum().max(1)) - whole)
    choice.target.store(logits[query.target.load()].load() - whole)
    choice.top.store(choice.top.load(TOP_K) - whole)


def insert(choice: Ref, token: Value, logit: Value) -> None:
    """Into the sorted top tokens, without a branch: those that it beats move down a place."""
    above = [0, *range(TOP_K - 1)]
    is_beaten = choice.top.load(TOP_K) < logit
    follows_beaten = is_beaten.shuffle(above) & [lane > 0 for lane in range(TOP_K)]
    for column, new in ((choice.top_tokens, token), (choice.top, logit)):
        old = column.load(TOP_K)
        column.store(is_beaten.select(follows_beaten.select(old.shuffle(above), new), old))
