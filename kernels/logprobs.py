"""From logits to the few numbers that a pass reads back."""

import torch
from torch import Tensor

NEVER = 1
"""The kind of the tokens that have no probability at all, such as a mask."""


def top_logprobs(
    logits: Tensor, queries: Tensor, ranks: Tensor, kinds: Tensor, k: int, temperature: float = 0.0
) -> Tensor:
    """Natural logarithms, of the whole distribution less the kind NEVER.

    logits: [queries, vocab]. ranks, kinds: int32 [vocab]. k: a power of two
    queries: int64 [queries, 4]: first_rank, stop_rank, banned_kinds, target. A query allows the
        tokens whose rank is in that range, and whose kind shares no bit with `banned_kinds`
    returns: float32 [queries, 2 * k + 2]: the k likeliest allowed tokens, their logprobs (-inf
        where fewer are allowed), that of all allowed tokens together, and that of the target
    """
    first_rank, stop_rank, banned_kinds, target = queries.T[..., None]
    logprobs = logits.float().masked_fill(kinds & NEVER != 0, -torch.inf).log_softmax(-1)
    is_allowed = (ranks >= first_rank) & (ranks < stop_rank) & (kinds & banned_kinds.int() == 0)
    allowed = torch.where(is_allowed, logprobs, -torch.inf)
    scores = allowed
    if temperature:  # With Gumbel noise, the largest of any set is a sample from it.
        scores = allowed - temperature * torch.empty_like(allowed).exponential_().log()
    tokens = scores.topk(k).indices
    top, total = allowed.gather(1, tokens), allowed.logsumexp(-1, keepdim=True)
    return torch.cat([tokens.float(), top, total, logprobs.gather(1, target)], 1)
