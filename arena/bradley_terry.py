"""Bradley-Terry strengths with a term for the slot, and their bootstrap.

    P(the top answer is chosen) = sigmoid(strength[top] - strength[bottom] + slot)

A coefficient vector is the arms' strengths followed by `slot`, in natural-log odds. Votes enter
only as counts for each ordered pair of arms (a cell), so a million cost no more than a hundred.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

PRIOR_SD = math.log(10)
"""400 rating points. It is weak, but keeps an arm that never lost from rating infinity."""


@dataclass(frozen=True)
class Cells:
    """Arrays of shape [cells]."""

    arm_count: int
    top: Ints
    bottom: Ints
    votes: Ints
    top_wins: Ints

    def design(self) -> sparse.csr_array:
        """[cells, arms + 1]: times the coefficients, it gives each cell's log odds."""
        unit = sparse.eye_array(self.arm_count + 1, format="csr")
        return unit[self.top] - unit[self.bottom] + unit[np.full_like(self.top, self.arm_count)]


def fit(cells: Cells) -> Floats:
    """[arms + 1]: the most probable coefficients."""
    centre = np.zeros((cells.arm_count + 1, 1))
    return _fit_columns(cells, cells.top_wins[:, None], centre, start=centre[:, 0])[:, 0]


def bootstrap(cells: Cells, fitted: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """[arms + 1, resamples]: the fit, repeated on votes drawn from the fitted model.

    Drawing from the model, where one could draw from the votes, keeps a few unanimous votes from
    looking certain. The prior's centre is drawn anew too, so that whatever the votes leave open,
    such as the gap between arms that never met, stays as wide as the prior.
    """
    top_chance = special.expit(cells.design() @ fitted)
    top_wins = rng.binomial(cells.votes[:, None], top_chance[:, None], (len(cells.top), resamples))
    centres = rng.normal(0, PRIOR_SD, (len(fitted), resamples))
    return _fit_columns(cells, top_wins, centres, start=fitted)


def determined_gaps(cells: Cells) -> NDArray[np.bool_]:
    """[arms, arms]: whether more such votes could tell two arms' gap from the slot's effect."""
    design = cells.design()
    values, vectors = np.linalg.eigh((design.T @ design).toarray())
    unseen = vectors[: cells.arm_count, values < 1e-8]
    determined: NDArray[np.bool_] = np.all(np.abs(unseen[:, None] - unseen) < 1e-6, axis=-1)
    return determined


def _fit_columns(cells: Cells, top_wins: Ints, centres: Floats, start: Floats) -> Floats:
    """top_wins [cells, fits], centres [arms + 1, fits], start [arms + 1] -> [arms + 1, fits].

    The fits are independent, so minimising their sum solves them all in one call. Steps are taken
    in units of the curvature at `start`, where arms with ten votes and with a million look alike.
    """
    design = cells.design()
    votes = cells.votes[:, None]
    chance = special.expit(design @ start)
    information = design.T @ sparse.diags_array(cells.votes * chance * (1 - chance)) @ design
    curvature = information.toarray() + np.eye(len(start)) / PRIOR_SD**2
    unit_steps = np.linalg.inv(np.linalg.cholesky(curvature)).T

    def coefficients_at(steps: Floats) -> Floats:
        coefficients: Floats = start[:, None] + unit_steps @ steps.reshape(centres.shape)
        return coefficients

    def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
        coefficients = coefficients_at(steps)
        log_odds = design @ coefficients
        off_centre = (coefficients - centres) / PRIOR_SD
        loss = np.sum(votes * np.logaddexp(0, log_odds) - top_wins * log_odds)
        gradient = design.T @ (votes * special.expit(log_odds) - top_wins) + off_centre / PRIOR_SD
        return loss + np.sum(off_centre**2) / 2, (unit_steps.T @ gradient).ravel()

    solution = optimize.minimize(
        loss_and_gradient,
        np.zeros(centres.size),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": 2e-3, "ftol": 0, "maxiter": 500},
    )
    return coefficients_at(solution.x)
