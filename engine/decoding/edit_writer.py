"""A model writes some lines anew, after the user's edits.

Most of them stay, so the old text is the draft. After a change, prompt lookup finds the way back.
"""

import math

from midspan.core.completion import Request
from midspan.core.edits.sweep_prompt import FILE_SEPARATOR, MAX_ADDED_TOKENS, is_whole, sweep_files
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.line_checker import LineChecker
from midspan.engine.runner.causal_runner import Query, Tokens
from midspan.engine.runner.steps import Meter, Steps

MAX_MATCH_TOKENS = 12


def write_lines(model: LineChecker, meter: Meter, request: Request) -> Steps[Candidate]:
    """Greedy decoding. Drafts decide how many passes it takes, and never what is written."""
    assert request.next_edit
    question, runner, vocabulary = request.next_edit, model.runner, model.vocabulary
    marker = vocabulary.special_ids.get(FILE_SEPARATOR)
    separator = vocabulary.encode(FILE_SEPARATOR) if marker is None else [marker]
    files = [separator + vocabulary.encode(one) for one in sweep_files(question, request.path)]
    prompt = (*model.start, *(token for file in files for token in file))
    max_tokens = len(files[-2]) + MAX_ADDED_TOKENS
    written: Tokens = ()
    answer = Candidate((), (), is_finished=False)
    has_room = len(prompt) + max_tokens + runner.chunk_rows <= runner.backend.slots
    while has_room and len(written) < max_tokens and not answer.is_finished:
        draft = looked_up(prompt + written, runner.chunk_rows, is_first=not written)
        queries = [Query(draft[:length]) for length in range(len(draft) + 1)]
        predictions = yield from runner.predict(
            meter, prompt + written, queries, request.cache_salt
        )
        for drafted, (tokens, logprobs, *_) in zip((*draft, None), predictions, strict=True):
            written += (tokens[0],)
            pieces = (*answer.pieces, vocabulary.pieces[tokens[0]])
            # A control token has no text.
            ends = not pieces[-1] or is_whole(question, b"".join(pieces).decode(errors="replace"))
            answer = Candidate(pieces, (*answer.probabilities, math.exp(logprobs[0])), ends)
            if tokens[0] != drafted or ends:
                break
    return answer


def looked_up(tokens: Tokens, max_tokens: int, is_first: bool) -> Tokens:
    """What followed the longest end of `tokens` when it last occurred. A short match drafts little.

    The prompt ends with the file's name, as does the line above the old text.
    """
    text = "".join(map(chr, tokens))
    for length in range(min(MAX_MATCH_TOKENS, len(tokens) - 1), 0, -1):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            count = max_tokens if is_first else min(max_tokens, 2**length)
            return tokens[start + length :][:count]
    return ()
