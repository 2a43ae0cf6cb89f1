"""The filling objective: next-token prediction on every row, mostly of the holes' own lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import FillMarkers
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.vocabulary import LINE_BREAK, STOP
from midspan.engine.training.causal.loss import Teaching, judged, weighted_loss
from midspan.engine.training.causal.network import Network
from midspan.engine.training.causal.packs import Packs, Role
from midspan.engine.training.causal.visibility import Visibility
from midspan.engine.training.report import Score

WEIGHTS = MappingProxyType(
    {
        Role.TRUNK: 0.15,
        Role.NEAR: 0.15,
        Role.INDENT: 0.5,
        Role.FIRST_LINE: 1.0,
        Role.LINE_END: 1.0,
        Role.LATER_LINES: 0.6,
    }
)
"""No marker says where a hole starts. These do."""
HOLE_ROLES = (Role.FIRST_LINE, Role.LINE_END, Role.LATER_LINES)
ASKED_SHARE = 5 / 8
"""Of all rows, so many go through the head: about those that have a weight."""
TEACHER_SHARE = 0.5


@dataclass(frozen=True)
class Teacher:
    network: Network
    reads_suffix: bool
    """If not, it teaches only on the trunk."""


class Filling:
    answers = "first lines"

    def __init__(
        self, network: Network, base: Checkpoint, markers: FillMarkers, teacher: Teacher | None
    ) -> None:
        self._network, self._teacher, self._tensor = network, teacher, network.route.tensor
        self._markers = self._tensor(np.array(markers, np.int64))
        self._ends_line = np.array(base.token_kinds) & (LINE_BREAK | STOP) != 0
        self._weights = np.array([WEIGHTS.get(role, 0.0) for role in Role], np.float32)
        self._loss = network.route.compiled(weighted_loss)

    def first_embeddings(self, generator: torch.Generator) -> Tensor:
        """Spare tokens were hardly trained and are nearly equal, so noise sets them apart."""
        embeddings = self._network.embedding[self._markers].float().cpu()
        noise = torch.randn(embeddings.shape, generator=generator)
        embeddings[1:] += noise[1:] * self._network.embedding.std().item() / 2
        return embeddings

    def losses(self, tensors: Mapping[str, Tensor], packs: Packs, seed: int) -> Iterator[Tensor]:
        roles = packs.roles.ravel()
        weights = self._weights[roles]
        asked = np.argsort(-weights, kind="stable")[: int(len(weights) * ASKED_SHARE)]
        inputs, rows = self._inputs(packs), self._tensor(asked)
        teaching = None
        if teacher := self._teacher:
            tokens, positions, visibility = inputs
            embedded = teacher.network.embedding[tokens]
            taught, _ = teacher.network.hidden(embedded, positions, visibility)
            shares = TEACHER_SHARE * ((roles[asked] == Role.TRUNK) | teacher.reads_suffix)
            teaching = Teaching(
                taught.flatten(0, 1)[rows],
                teacher.network.head,
                self._tensor(shares.astype(np.float32)),
            )
        hidden, head = self._forward(tensors, *inputs)
        targets, weight = self._tensor(next_tokens(packs)[asked]), self._tensor(weights[asked])
        yield self._loss(hidden.index_select(0, rows), head, targets, weight, teaching)

    def score(self, tensors: Mapping[str, Tensor], batches: Sequence[Packs]) -> Score:
        columns = zip(*map(partial(self._judge, tensors), batches), strict=True)
        roles, losses, is_right = map(np.concatenate, columns)
        in_hole = np.isin(roles, HOLE_ROLES)
        # A line is right if it ends in the right place, whatever comes next.
        first_lines = np.where(roles == Role.LINE_END, Role.FIRST_LINE, roles) == Role.FIRST_LINE
        loss, accuracy = (
            float(c[in_hole].sum() / max(1, in_hole.sum())) for c in (losses, is_right)
        )
        return Score(loss, accuracy, share_exact(first_lines, is_right))

    def _judge(
        self, tensors: Mapping[str, Tensor], packs: Packs
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """returns, for each row: its role, its loss, whether it is right"""
        roles, targets = packs.roles.ravel(), next_tokens(packs)
        asked = np.flatnonzero(roles >= Role.FIRST_LINE)
        # With gradients on, since without them the layer would be compiled again.
        hidden, head = (part.detach() for part in self._forward(tensors, *self._inputs(packs)))
        loss, top = judged(hidden[self._tensor(asked)], head, self._tensor(targets[asked]))
        losses, tops = np.zeros(len(roles)), np.zeros_like(targets)
        losses[asked], tops[asked] = loss.cpu().numpy(), top.cpu().numpy()
        return (
            roles,
            losses,
            np.where(roles == Role.LINE_END, self._ends_line[tops], tops == targets),
        )

    def _inputs(self, packs: Packs) -> tuple[Tensor, Tensor, Visibility]:
        visibility = self._network.visibility(self._tensor(packs.spans), packs.tokens.shape[1])
        return self._tensor(packs.tokens), self._tensor(packs.positions), visibility

    def _forward(
        self,
        tensors: Mapping[str, Tensor],
        tokens: Tensor,
        positions: Tensor,
        visibility: Visibility,
    ) -> tuple[Tensor, Tensor]:
        """returns: hidden states [packs * rows, width], and the head"""
        network, markers = self._network, tensors["embeddings"].to(self._network.route.dtype)
        table = network.embedding.index_copy(0, self._markers, markers)
        hidden, _ = network.hidden(
            functional.embedding(tokens, table), positions, visibility, tensors
        )
        return hidden.flatten(0, 1), table if network.is_tied else network.head


def next_tokens(packs: Packs) -> np.ndarray:
    return np.roll(packs.tokens.ravel(), -1).astype(np.int64)


def share_exact(in_answer: np.ndarray, is_right: np.ndarray) -> float:
    """An answer is an unbroken run of rows."""
    numbers = np.cumsum(in_answer & ~np.roll(in_answer, 1))
    return float(1 - len(set(numbers[in_answer & ~is_right])) / max(1, numbers[-1]))


def spare_markers(base: Checkpoint) -> FillMarkers:
    """Control tokens, which text never spells. The first must be one that ends an answer."""
    end, controls = base.markers.stop[:1], base.vocabulary.control_ids
    if end == (FillMarkers().end,) and set(FillMarkers()) <= set(controls):
        return FillMarkers()
    needed = len(FillMarkers._fields)
    spare = [token for token in controls if token not in (*end, *base.markers.start)]
    if not end or len(spare) < needed - 1:
        raise MidspanError(
            f"a filling adapter needs {needed} control tokens; {base.name} has fewer"
        )
    return FillMarkers(*end, *spare[1 - needed :])
