"""The figures in docs/arena.md: `python -m tests.arena.measure`."""

from tests.arena.simulation import calibrate

TRIALS = 1000
EQUAL = {"a": 0, "b": 0}
SPREAD = {"a": 0, "b": 40, "c": 110, "d": 200}

if __name__ == "__main__":
    for ratings, votes in ((EQUAL, 20), (EQUAL, 100), (EQUAL, 1000), (SPREAD, 100), (SPREAD, 2000)):
        print(*ratings.values(), f"with {votes} votes:", calibrate(ratings, votes, TRIALS))
