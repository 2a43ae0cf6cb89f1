"""Scripted answers for a `Chooser`. `|` is the cursor, and `¿` where doubt starts."""

import re
from dataclasses import replace

from midspan.core.completion import Request, Trigger
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors

TOKEN = re.compile(r"\n *| ?\w+| ?[^\w\s]{1,2}|\s")
SURE, UNSURE = 0.999, 0.05


def candidate_of(script, chance):
    sure, _, unsure = script.partition("¿")
    tokens = [(token, chance()) for token in TOKEN.findall(sure)]
    tokens += [(token, UNSURE) for token in TOKEN.findall(unsure)]
    pieces = tuple(token.encode() for token, _ in tokens)
    return Candidate(pieces, tuple(p for _, p in tokens), is_finished=True)


def start_of(whole, count, scope):
    """After `count` tokens, or fewer if its scope ends sooner."""
    for length in range(1, count + 1):
        start = Candidate(whole.pieces[:length], whole.probabilities[:length])
        if scope.is_whole(start.text):
            return replace(start, is_finished=True)
    return start


def decode(request, *scripts, chance=lambda: SURE, stops_early=True):
    """The completion, and how many tokens were written. They come one a pass."""
    chooser = Chooser(request, gap := gap_for(request, count_errors))
    wholes = [candidate_of(script, chance) for script in scripts]
    longest = max(len(whole.pieces) for whole in wholes)
    for count in range(1, longest if stops_early else 0):
        starts = [start_of(whole, count, gap.scope) for whole in wholes]
        if all(start.is_finished for start in starts) or chooser.has_enough(starts):
            return chooser.choose(starts), count
    return chooser.choose(wholes), longest


def request_at(source, language, trigger=Trigger.AUTOMATIC, **fields):
    prefix, _, suffix = source.rpartition("|")
    return Request(prefix, suffix, language, trigger, **fields)
