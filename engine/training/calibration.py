"""Fitting a calibration to answers that are known to be right or wrong."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from midspan.core.errors import MidspanError
from midspan.engine.decoding.chooser import NEUTRAL, Calibration, log_odds

MIN_ANSWERS = 50
MIN_SLOPE = 0.05


def fit_calibration(
    answers: Sequence[Sequence[tuple[float, bool]]], used: Calibration = NEUTRAL
) -> Calibration:
    """Each answer lists its cut points' confidences under `used`, and whether each was right.

    An answer's cut points share one weight, so that long answers do not outvote short ones.
    """
    points = [(log_odds(p), is_right, 1 / len(cuts)) for cuts in answers for p, is_right in cuts]
    if sum(map(bool, answers)) < MIN_ANSWERS or len({point[1] for point in points}) < 2:
        raise MidspanError(
            f"calibrating needs {MIN_ANSWERS} answers or more, some right and some wrong"
        )
    odds, right, weights = np.array(points).T

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = line[0] * odds + line[1]
        residuals = weights * (expit(logits) - right)
        value = weights @ (np.logaddexp(0, logits) - right * logits)
        return float(value), np.array([residuals @ odds, residuals.sum()])

    bounds = [(MIN_SLOPE, None), (None, None)]
    slope, bias = map(float, minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x)
    return Calibration(round(slope * used.slope, 3), round(slope * used.bias + bias, 3))
