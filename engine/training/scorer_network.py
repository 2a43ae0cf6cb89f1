"""Fitting the scorer's weights to choices between tokens.

A *choice* is one table of features, with one more column that marks the row of the true token.
Many choices are stacked in one array, and the row for the rest of the vocabulary ends each.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.decoding.scorer import COLUMNS, LOGPROB_SCALE, Scorer
from midspan.engine.runner.batch import Floats

HIDDEN_UNITS, BATCH_CHOICES, WEIGHT_DECAY = 128, 256, 0.1
FROM_SCRATCH, FURTHER = (10, 0.015), (6, 0.002)
"""The epochs and the peak learning rate."""
DROPOUT = 0.1
NO_LINE_FEATURES_SHARE = 0.1
"""Holes are first lines of code. Hiding the line features prepares for later lines and prose."""
PROJECT_NAME_ODDS = 4.0
"""Choices within a name that only the project knows are drawn so much more often. They are rare,
and they are the names that a user would otherwise have to look up."""
AWAITED_NAME_ODDS = 8.0
"""The same for choices that offer to declare a name which the suffix uses, rightly or not."""
FIRST_LINE_COLUMN = COLUMNS.index("has_line_features")


class Fit(NamedTuple):
    """How well the true tokens are foreseen."""

    loss: float
    right_share: float


class Choices:
    def __init__(self, stacked: Floats) -> None:
        table = torch.from_numpy(stacked)
        self._rows, is_right = table[:, :-1], table[:, -1]
        self._last = self._rows[:, COLUMNS.index("is_rest")].nonzero()[:, 0]
        self._first = torch.cat([torch.zeros(1, dtype=torch.long), self._last[:-1] + 1])
        self._right = is_right.nonzero()[:, 0] - self._first

    def __len__(self) -> int:
        return len(self._last)

    def fit(self, start: Scorer | None, seed: int) -> Scorer:
        """The weights under which the true rows are likeliest."""
        torch.manual_seed(seed)
        # Unused weights decay into denormal numbers, on which a CPU is many times slower.
        torch.set_flush_denormal(True)
        hidden = torch.randn(len(COLUMNS), HIDDEN_UNITS) * len(COLUMNS) ** -0.5
        blank = [hidden, torch.zeros(HIDDEN_UNITS), torch.zeros(HIDDEN_UNITS)]
        weights = [one.requires_grad_() for one in (weights_of(start) if start else blank)]
        optimiser = torch.optim.AdamW(weights, weight_decay=WEIGHT_DECAY)
        epochs, peak_rate = FURTHER if start else FROM_SCRATCH
        steps = epochs * (len(self) // BATCH_CHOICES + 1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak_rate, steps)
        odds = torch.where(self._are_project_names(), PROJECT_NAME_ODDS, 1.0)
        odds[self._choices_with_awaited_name()] = AWAITED_NAME_ODDS
        for drawn in odds.multinomial(steps * BATCH_CHOICES, replacement=True).view(steps, -1):
            scores = self._scores(drawn, weights, is_training=True)
            torch.autograd.backward(functional.cross_entropy(scores, self._right[drawn]))
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        torch.set_flush_denormal(False)
        hidden_weights, bias, output = (one.detach().numpy() for one in weights)
        return Scorer(hidden_weights, bias, output)

    def _are_project_names(self) -> Tensor:
        """returns: bool [choices], whether the true token lengthens such a name at the cursor"""
        true = dict(zip(COLUMNS, self._rows[self._first + self._right].T > 0, strict=True))
        is_in_name = true["is_first_word"] & true["word_chars"] & ~true["ends_word"]
        is_projects: Tensor = true["project_share"] & ~true["file_share"]
        return is_projects.logical_and(is_in_name)

    def _choices_with_awaited_name(self) -> Tensor:
        """returns: the indices of the choices in which some row would declare such a name"""
        column = dict(zip(COLUMNS, self._rows.T, strict=True))
        offers = column["name_unheard_of"] * column["names_variable"] * column["starts_word"]
        return torch.searchsorted(self._last, offers.nonzero()[:, 0])

    def judge(self, scorer: Scorer | None) -> Fit:
        """With no scorer, it judges the model alone."""
        scores = self._scores(torch.arange(len(self)), weights_of(scorer) if scorer else None)
        loss = functional.cross_entropy(scores, self._right)
        scores[torch.arange(len(self)), self._last - self._first] = -torch.inf
        return Fit(float(loss), float((scores.argmax(1) == self._right).float().mean()))

    def _scores(
        self, drawn: Tensor, weights: list[Tensor] | None, is_training: bool = False
    ) -> Tensor:
        """drawn: [choices]. returns: [choices, the most rows that one has]"""
        first, last = self._first[drawn, None], self._last[drawn, None]
        places = first + torch.arange(int((last - first).max()) + 1)
        is_row = places <= last
        rows = self._rows[places[is_row]]
        if is_training:
            is_hidden = (torch.rand(len(drawn), 1) < NO_LINE_FEATURES_SHARE).expand_as(is_row)
            rows[is_hidden[is_row], FIRST_LINE_COLUMN:] = 0
        scores = LOGPROB_SCALE * rows[:, COLUMNS.index("logprob")]
        if weights:
            units = functional.dropout(
                (rows @ weights[0] + weights[1]).relu(), DROPOUT, is_training
            )
            scores = scores + units @ weights[2]
        return torch.full(is_row.shape, -torch.inf).masked_scatter(is_row, scores)


def weights_of(scorer: Scorer) -> list[Tensor]:
    return [torch.tensor(array) for array in (scorer.hidden, scorer.bias, scorer.output)]
