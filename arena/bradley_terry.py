"""Bradley-Terry strengths with a term for the slot, and their bootstrap.

    P(the top answer is chosen) = sigmoid(strength[top] - strength[bottom] + slot)

A coefficient vector is the arms' strengths followed by `slot`, in natural-log odds. Votes enter
only as counts for each ordered pair of arms (a cell), so a million cost no more than a hundred.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

PRIOR_SD = math.log(10)
"""400 rating points. It is weak, but keeps an arm that never lost from rating infinity."""


def design_matrix(top: Ints, bottom: Ints, arm_count: int) -> sparse.csr_array:
    """[cells, arms + 1]: times the coefficients, it gives each cell's log odds."""
    unit = sparse.eye_array(arm_count + 1, format="csr")
    return unit[top] - unit[bottom] + unit[np.full_like(top, arm_count)]


def fit_and_bootstrap(
    design: sparse.csr_array, votes: Ints, top_wins: Ints, resamples: int, seed: int
) -> Floats:
    """[arms + 1, 1 + resamples]: the fit, and then its repeats on votes drawn from that model.

    Drawing from the model, where one could draw from the votes, keeps a few unanimous votes from
    looking certain. The prior's centre is drawn anew too, so that whatever the votes leave open,
    such as the gap between arms that never met, stays as wide as the prior.
    """
    rng, zeros = np.random.default_rng(seed), np.zeros((design.shape[1], 1))
    fitted = fit_columns(design, votes, top_wins[:, None], zeros, start=zeros[:, 0])
    redrawn = rng.binomial(votes[:, None], special.expit(design @ fitted), (len(votes), resamples))
    centres = rng.normal(0, PRIOR_SD, (len(fitted), resamples))
    return np.hstack([fitted, fit_columns(design, votes, redrawn, centres, start=fitted[:, 0])])


def determined_gaps(design: sparse.csr_array) -> NDArray[np.bool_]:
    """[arms, arms]: whether more such votes could tell two arms' gap from the slot's effect."""
    values, vectors = np.linalg.eigh((design.T @ design).toarray())
    unseen = vectors[:-1, values < 1e-8]
    determined: NDArray[np.bool_] = np.all(np.abs(unseen[:, None] - unseen) < 1e-6, axis=-1)
    return determined


def fit_columns(
    design: sparse.csr_array, votes: Ints, top_wins: Ints, centres: Floats, start: Floats
) -> Floats:
    """top_wins [cells, fits], centres [arms + 1, fits], start [arms + 1] -> [arms + 1, fits].

    The fits are independent, so minimising their sum solves them all in one call. Steps are taken
    in units of the curvature at `start`, where arms with ten votes and with a million look alike.
    """
    chance = special.expit(design @ start)
    information = design.T @ sparse.diags_array(votes * chance * (1 - chance)) @ design
    curvature = information.toarray() + np.eye(len(start)) / PRIOR_SD**2
    unit_steps = np.linalg.inv(np.linalg.cholesky(curvature)).T

    def coefficients_at(steps: Floats) -> Floats:
        coefficients: Floats = start[:, None] + unit_steps @ steps.reshape(centres.shape)
        return coefficients

    def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
        coefficients = coefficients_at(steps)
        log_odds = design @ coefficients
        off_centre = (coefficients - centres) / PRIOR_SD
        loss = np.sum(votes[:, None] * np.logaddexp(0, log_odds) - top_wins * log_odds)
        surplus = votes[:, None] * special.expit(log_odds) - top_wins
        gradient = design.T @ surplus + off_centre / PRIOR_SD
        return loss + np.sum(off_centre**2) / 2, (unit_steps.T @ gradient).ravel()

    solution = optimize.minimize(
        loss_and_gradient,
        np.zeros(centres.size),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": 2e-3, "ftol": 0, "maxiter": 500},
    )
    return coefficients_at(solution.x)
