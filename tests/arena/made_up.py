"""Events of a made-up user, whose tastes the report should find."""

import random

from midspan.arena.events import ArmAnswer, Reaction, Vote

LANGUAGES = ("python", "typescript", "go")
ACCEPTANCE = {"tuned": 0.3, "base": 0.2, "remote": 0.35}
LATENCY_MS = {"tuned": 120, "base": 200, "remote": 450}


def made_up_events(seed=0):
    """Endless: blind opportunities, and a vote on every fifth."""
    rng = random.Random(seed)
    while True:
        arm, other = rng.sample(sorted(ACCEPTANCE), 2)
        language = rng.choice(LANGUAGES)
        about = {"id": rng.randbytes(8).hex(), "mode": "blind", "arm": arm, "language": language}
        result = rng.choices(["text", "empty", "cancelled", "timeout"], [80, 10, 9, 1])[0]
        latency_ms = round(LATENCY_MS[arm] * rng.lognormvariate(0, 0.4), 1)
        yield ArmAnswer(**about, probability=1 / 3, result=result, latency_ms=latency_ms, chars=20)
        if result == "text":
            yield Reaction(event="shown", **about)
            if rng.random() < ACCEPTANCE[arm]:
                yield Reaction(event="accepted", **about, chars=20)
                yield Reaction(event="kept", **about, chars=rng.choice([20, 12]), accepted_chars=20)
            else:
                yield Reaction(event="dismissed", **about)
        if rng.random() < 0.2:
            slot = int(rng.random() > 0.82 + ACCEPTANCE[arm] - ACCEPTANCE[other])
            yield Vote(pair=about["id"], top=arm, bottom=other, slot=slot, language=language)
