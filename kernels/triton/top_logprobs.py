# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""Each query's top tokens and totals, from one read of its logits.

One warp sums up one chunk of one query's vocabulary, so it never waits for another. A second launch
does the same to the chunks' summaries, which are laid out as the result is.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels import reference
from midspan.kernels.triton.strides import outer_strides

CHUNK = 1024
NEVER = tl.constexpr(reference.NEVER)
NO_LOGIT = tl.constexpr(-1e30)
"""It is finite, so that a chunk with no allowed token sums to -inf rather than NaN."""


def top_logprobs(logits: Tensor, queries: Tensor, ranks: Tensor, kinds: Tensor, k: int) -> Tensor:
    """As `reference.top_logprobs`, in two launches. The lowest id wins a tie."""
    count, vocab = logits.shape
    chunks = triton.cdiv(vocab, CHUNK)
    summaries = logits.new_empty(count, chunks, 2 * k + 2, dtype=torch.float32)
    result = summaries.new_empty(count, 2 * k + 2)
    inputs = logits, *outer_strides(logits), queries, *outer_strides(queries), kinds.contiguous()
    _chunk_top_kernel[count, chunks](
        *inputs, ranks.contiguous(), summaries, vocab, k=k, block=CHUNK, num_warps=1
    )
    _overall_top_kernel[(count,)](
        *inputs, summaries, result, chunks, k=k, block=triton.next_power_of_2(chunks)
    )
    return result


@triton.jit(do_not_specialize=["queries", "queries_stride"])
def _chunk_top_kernel(
    logits,
    logits_stride,
    queries,
    queries_stride,
    kinds,
    ranks,
    summaries,
    vocab,
    k: tl.constexpr,
    block: tl.constexpr,
):
    query, chunk = tl.program_id(0), tl.program_id(1)
    tokens = chunk * block + tl.arange(0, block)
    inside = tokens < vocab
    logit = tl.load(logits + query.to(tl.int64) * logits_stride + tokens, inside).to(tl.float32)
    rank, kind = tl.load(ranks + tokens, inside), tl.load(kinds + tokens, inside, NEVER)
    asked = queries + query * queries_stride
    first_rank, stop_rank = tl.load(asked).to(tl.int32), tl.load(asked + 1).to(tl.int32)
    banned_kinds = tl.load(asked + 2).to(tl.int32)

    logit = tl.where(kind & NEVER == 0, logit, float("-inf"))
    is_allowed = (rank >= first_rank) & (rank < stop_rank) & (kind & banned_kinds == 0)
    allowed = tl.where(is_allowed, logit, float("-inf"))
    summary = summaries + (query * tl.num_programs(1) + chunk) * (2 * k + 2)
    tl.store(summary + 2 * k, _log_sum_exp(allowed))
    tl.store(summary + 2 * k + 1, _log_sum_exp(logit))
    _store_top(summary, allowed, tokens, k)


@triton.jit(do_not_specialize=["queries", "queries_stride", "chunks"])
def _overall_top_kernel(
    logits,
    logits_stride,
    queries,
    queries_stride,
    kinds,
    summaries,
    result,
    chunks,
    k: tl.constexpr,
    block: tl.constexpr,
):
    query, chunk, place = tl.program_id(0), tl.arange(0, block), tl.arange(0, block * k)
    summaries += query * chunks * (2 * k + 2)
    totals = summaries + chunk * (2 * k + 2) + 2 * k
    tops = summaries + place // k * (2 * k + 2) + place % k
    tokens = tl.load(tops, place < chunks * k, 0.0).to(tl.int32)
    top = tl.load(tops + k, place < chunks * k, float("-inf"))
    target = tl.load(queries + query * queries_stride + 3)
    logit = tl.load(logits + query.to(tl.int64) * logits_stride + target).to(tl.float32)
    logit = tl.where(tl.load(kinds + target) & NEVER == 0, logit, float("-inf"))
    allowed = _log_sum_exp(tl.load(totals, chunk < chunks, float("-inf")))
    whole = _log_sum_exp(tl.load(totals + 1, chunk < chunks, float("-inf")))

    result += query * (2 * k + 2)
    tl.store(result + 2 * k, allowed - whole)
    tl.store(result + 2 * k + 1, logit - whole)
    _store_top(result, top - whole, tokens, k)


@triton.jit
def _log_sum_exp(logits):
    peak = tl.maximum(tl.max(logits), NO_LOGIT)
    return peak + tl.log(tl.sum(tl.exp(logits - peak)))


@triton.jit
def _store_top(summary, logits, tokens, k: tl.constexpr):
    for place in range(k):
        best = tl.max(logits)
        token = tl.min(tl.where(logits == best, tokens, 2**31 - 1))
        token = tl.where(best > float("-inf"), token, 0)  # NaN logits must still name a real token.
        tl.store(summary + place, token.to(tl.float32))
        tl.store(summary + k + place, best)
        logits = tl.where(tokens == token, float("-inf"), logits)
