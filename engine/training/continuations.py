"""The frozen model's greedy continuations, for all the holes of a batch at once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from midspan.engine.models.vocabulary import NEVER, STOP
from midspan.engine.training.network import Network
from midspan.engine.training.packs import CONTINUATION_TOKENS, Packs


class Continuations(NamedTuple):
    lengths: np.ndarray
    """[packs, holes]: in tokens, with the one that stops it. 0 where there is no hole."""
    tokens: Tensor
    """[packs, holes, CONTINUATION_TOKENS]"""
    hidden: Tensor
    """[packs, holes, CONTINUATION_TOKENS, width]: the states that chose them."""
    cache: Tensor


@torch.no_grad()
def continue_holes(network: Network, packs: Packs) -> Continuations:
    tensor, kinds = network.config.tensor, np.array(network.base.token_kinds)
    is_forbidden, pack = tensor(kinds & NEVER != 0), np.arange(len(packs.tokens))[:, None]

    def greedy(hidden: Tensor) -> Tensor:
        logits = network.llama.logits(hidden.flatten(0, 1))
        return logits.masked_fill_(is_forbidden, -torch.inf).argmax(-1).view(hidden.shape[:2])

    hidden, cache = prefill(network, packs)
    states = [hidden[tensor(pack), tensor(packs.cursors)]]
    tokens = [greedy(states[-1])]
    for step in range(1, CONTINUATION_TOKENS):
        slots = packs.cursors + step * packs.has_hole
        positions, spans = (
            tensor(packs.positions[pack, slots]),
            tensor(packs.spans[:, :, pack, slots]),
        )
        states.append(network.run_text(tokens[-1], positions, spans, cache, tensor(slots)))
        tokens.append(greedy(states[-1]))
    written = torch.stack(tokens, 2)
    has_stopped = (kinds & STOP != 0)[written.cpu().numpy()].cumsum(-1) > 0
    lengths = np.minimum(CONTINUATION_TOKENS, (~has_stopped).sum(-1) + 1) * packs.has_hole
    return Continuations(lengths, written, torch.stack(states, 2), cache)


def prefill(network: Network, packs: Packs) -> tuple[Tensor, Tensor]:
    """returns: the hidden states [packs, rows, width], and the KV cache"""
    tokens, positions, spans, _ = map(network.config.tensor, packs)
    cache, states = network.empty_cache(*packs.tokens.shape), []
    slots = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
    for start in range(0, len(tokens), network.config.packs_per_pass):
        part = slice(start, start + network.config.packs_per_pass)
        inputs = tokens[part], positions[part], spans[:, :, part]
        states.append(network.run_text(*inputs, cache[:, :, part], slots[part]))
    return torch.cat(states), cache
