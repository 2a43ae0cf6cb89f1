"""Functions of floats, in plain arithmetic: the kernels call no library."""

import math
from functools import reduce

from midspan.kernels.cpu.builder import F32, I32, Value

ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
"""Adding this leaves a float's nearest integer in its low bits."""
ONE_BITS = 0x3F800000
EXP_LIMIT = 60.0
EXP2_POLYNOMIAL = (1.3400432e-3, 9.6760365e-3, 5.5503272e-2, 2.4022107e-1, 6.9314719e-1, 1.0)
"""2 ** x from -0.5 to 0.5, highest power first."""


def rounded(x: Value) -> Value:
    return (x + ROUNDER).view(I32) - ROUNDER_BITS


def sum_of_squares(parts: list[Value]) -> Value:
    return reduce(lambda total, part: total + part * part, parts[1:], parts[0] * parts[0]).sum()


def exp(x: Value) -> Value:
    """For x up to EXP_LIMIT. It is 0 below -EXP_LIMIT, long before floats turn subnormal."""
    power = x * math.log2(math.e)
    shifted = power + ROUNDER
    fraction = power - (shifted - ROUNDER)
    result = x.code.value(EXP2_POLYNOMIAL[0], F32)
    for coefficient in EXP2_POLYNOMIAL[1:]:
        result = result * fraction + coefficient
    return (x > -EXP_LIMIT).select((result.view(I32) + (shifted.view(I32) << 23)).view(F32), 0)


def log(x: Value) -> Value:
    """For x from 1 to exp(EXP_LIMIT), by Newton's method. A float's bits give the first guess."""
    result = (x.view(I32) - ONE_BITS).to(F32) * (math.log(2) / 2**23)
    for _ in range(3):
        result += x * exp(result * -1) - 1
    return result


def silu(x: Value) -> Value:
    return x / (exp((x * -1).min(EXP_LIMIT)) + 1)
