"""Single passes of a causal model, to be timed or checked. Run each set from an empty cache."""

from statistics import median

from midspan.bench.timing import MIDSPAN, Timed, collect, timed
from midspan.core.completion import Completion, Cost
from midspan.core.estimates import Figures
from midspan.engine.runner.causal_runner import CausalRunner, Query, Tokens, masks
from midspan.engine.runner.steps import Meter, run_alone

TREE_DRAFTS = 8
CACHED_TOKENS = 384
CHAIN_ROWS = (1, 2, 4, 8, 12, 16, 32, 64, 100)

Passes = dict[str, tuple[Tokens, list[Query]]]
"""By name, a prompt and what is asked after it. The first reads the prompt for the rest."""


def typical_passes(text: Tokens, max_masks: int) -> Passes:
    prompt, drafts = text[: -TREE_DRAFTS - 1], text[-TREE_DRAFTS - 1 :]
    paths = [drafts[: n + 1] for n in range(TREE_DRAFTS + 1)]
    tree = [Query(path + masks(n)) for path in paths for n in range(max_masks + 1)]
    return {
        f"prefill of {len(prompt)}": (prompt, [Query()]),
        f"tree of {len(tree)}": (prompt, tree),
        "one token": (text, [Query(text[:1])]),
    }


def passes_by_rows(max_masks: int) -> Passes:
    """Each chain begins with a token of its own, so that the cache holds none of it."""
    prompt = tuple(token % 256 for token in range(CACHED_TOKENS))
    chains = {f"chain of {rows}": (rows,) * rows for rows in CHAIN_ROWS}
    if max_masks >= 2:
        chains |= {f"chain of {n}, and 2 masks": (n + 1,) * n + masks(2) for n in (2, 6)}
    passes = {f"prefill of {len(prompt)}": (prompt, [Query()])}
    for name, chain in chains.items():
        passes[name] = prompt, [Query(chain[: n + 1]) for n in range(len(chain))]
    return passes


def time_passes(runner: CausalRunner, passes: Passes, repeats: int) -> Figures:
    """The model's share of each pass, and then the whole with the host's share."""

    def run(prompt: Tokens, queries: list[Query]) -> Completion:
        run_alone(runner.predict(meter := Meter(), prompt, queries))
        return Completion("", cost=Cost(**vars(meter)))

    def run_all(_round: int) -> Timed:
        runner.cache.clear()
        return ((name, timed(run, *asked)) for name, asked in passes.items())

    [by_name] = collect({MIDSPAN: run_all}, range(repeats)).values()
    return {
        name: {
            "median_ms": median(sample.cost.model_ms for sample in samples),
            "least_ms": min(sample.cost.model_ms for sample in samples),
            "with_host_ms": median(sample.elapsed_ms for sample in samples),
        }
        for name, samples in by_name.items()
    }
