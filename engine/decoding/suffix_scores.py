"""What the suffix says of each line: how likely its first tokens are after it.

Its first few tokens rule most lines out, so it is read in stages, after ever fewer of them.
"""

from collections.abc import Sequence

from midspan.engine.decoding.effort import Effort
from midspan.engine.decoding.healing import first_rewritten
from midspan.engine.decoding.reranking import Evidence, Weights
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import CausalRunner, Query, Tokens
from midspan.engine.runner.steps import Meter, Steps


def suffix_queries(
    vocabulary: Vocabulary, prompt: Tokens, texts: Sequence[str], suffix: str, suffix_tokens: int
) -> tuple[Tokens, list[list[Query]]]:
    """`prompt` ends at the cursor, and `suffix` starts there.

    returns: the part of the prompt that no text rewrites; and for each text, a query for each of
    the suffix's tokens
    """
    tokens = vocabulary.encode(suffix.rstrip())[:suffix_tokens]
    after = vocabulary.spell(tokens).decode(errors="ignore").rstrip() or "\n"
    first = first_rewritten(vocabulary, prompt)
    typed = vocabulary.spell(prompt[first:]).decode(errors="ignore")
    queries: list[list[Query]] = []
    for text in texts:
        path = tuple(vocabulary.encode(typed + text + after))
        unread_bytes = len((typed + text).encode())
        queries.append([])
        for length, token in enumerate(path):
            if unread_bytes <= 0:
                queries[-1].append(Query(path[:length], target=token))
            unread_bytes -= len(vocabulary.pieces[token])
    return prompt[:first], queries


def with_suffix_logprobs(
    runner: CausalRunner,
    meter: Meter,
    prompt: Tokens,
    queries: Sequence[Sequence[Query]],
    lines: Sequence[Evidence],
    effort: Effort,
    weights: Weights,
    cache_salt: str = "",
) -> Steps[list[Evidence]]:
    """A line that has dropped out is given the worst of what the others get, so it stays behind."""
    lines = list(lines)
    running = [index for index, line in enumerate(lines) if line.end_share]
    recall = runner.recall(prompt, cache_salt)
    logprobs = {q: said.target_logprob for line in queries for q in line if (said := recall(q))}
    stops = [*effort.suffix_stages[:-1], None]
    for start, stop in zip([0, *stops], stops, strict=False):
        if len(running) < 2:
            break
        wanted = [query for index in running for query in queries[index][start:stop]]
        later = [query for index in running for query in queries[index][start:]]
        are_rows_cheap = (len(later) - len(wanted)) * runner.row_cost < 1
        if any(query not in logprobs for query in wanted):
            asked = [q for q in (later if are_rows_cheap else wanted) if q not in logprobs]
            predictions = yield from runner.predict(meter, prompt, asked, cache_salt)
            logprobs |= {q: p.target_logprob for q, p in zip(asked, predictions, strict=True)}
        read = {
            index: sum(map(logprobs.__getitem__, queries[index][start:stop])) for index in running
        }
        worst = min(read.values())
        lines = [
            line._replace(suffix_logprob=line.suffix_logprob + read.get(index, worst))
            for index, line in enumerate(lines)
        ]
        odds = weights.odds(lines)
        running = [index for index in running if odds[index] >= effort.stage_odds * max(odds)]
    return lines
