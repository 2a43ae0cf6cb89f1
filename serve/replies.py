"""An answer in the shape that each API's clients read.

Fitting may still change any part of an answer until it ends, and a stream can only
append. So a stream starts when the answer is known, and carries all its text in the first event.
"""

import json
import secrets
import time
from itertools import takewhile
from typing import Any, NamedTuple

from starlette.responses import Response

from midspan.core.completion import Completion, Cost
from midspan.serve.bodies import Body
from midspan.serve.limits import Cause, RefusedError

Json = dict[str, Any]

REFUSAL_HEADERS = {
    Cause.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    Cause.TOO_SLOW: {"Connection": "close"},
    Cause.BUSY: {"Retry-After": "1"},
    Cause.LOADING: {"Retry-After": "1"},
}


class Result(NamedTuple):
    body: Body
    model: str
    cost: Cost
    text: str
    stop_word: str
    hit_limit: bool

    @property
    def tokens(self) -> int:
        return self.body.token_limit if self.hit_limit else self.cost.tokens


def result_of(completion: Completion, body: Body, model: str) -> Result:
    """The engine ends its own answers, so the client's limits are applied afterwards."""
    text, tokens = completion.text, max(completion.cost.tokens, 1)
    if hit_limit := 0 <= body.token_limit < tokens:
        text = text[: len(text) * body.token_limit // tokens]
    first, *later = text.split("\n")
    indented = takewhile(
        lambda line: not line.strip() or len(line) - len(line.lstrip()) >= body.n_indent, later
    )
    if (kept := "\n".join([first, *indented])) != text:
        text, hit_limit = kept.rstrip(), False
    stops = [(text.index(word), word) for word in body.stop if word and word in text]
    end, word = min(stops, default=(len(text), ""))
    return Result(body, model, completion.cost, text[:end], word, hit_limit and not word)


def json_response(value: object, status: int = 200, headers: Json | None = None) -> Response:
    return Response(_compact_json(value), status, headers, "application/json")


def refusal_response(error: RefusedError, headers: Json | None = None) -> Response:
    cause = error.cause
    body = {"error": {"code": cause.value, "type": cause.label, "message": error.message}}
    return json_response(body, cause.value, headers or REFUSAL_HEADERS.get(cause))


def openai(result: Result) -> Response:
    return _with_choice(result, "text_completion", {"logprobs": None})


def mistral(result: Result) -> Response:
    """Clients of this route look for the text in three different places."""
    message = {"role": "assistant", "content": result.text}
    kind = "chat.completion.chunk" if result.body.stream else "chat.completion"
    return _with_choice(result, kind, {"delta": message, "message": message})


def tabby(result: Result) -> Response:
    choices = [{"index": 0, "text": result.text}]
    return json_response({"id": _new_id(), "choices": choices, "mode": "standard"})


def llama_cpp(result: Result) -> Response:
    body, cost = result.body, result.cost
    reply: Json = {
        "index": 0,
        "content": "" if body.stream else result.text,
        "model": result.model,
        "stop": True,
        "stop_type": "word" if result.stop_word else "limit" if result.hit_limit else "eos",
        "stopping_word": result.stop_word,
        "truncated": False,
        "tokens_cached": 0,
        "tokens_evaluated": cost.context_rows,
        "tokens_predicted": result.tokens,
        "generation_settings": {"n_ctx": 0, "n_predict": body.token_limit},
        # The engine times a request as a whole, so all the time stands under `predicted`.
        "timings": {
            "prompt_n": cost.context_rows,
            "prompt_ms": 0.0,
            "prompt_per_second": 0.0,
            "predicted_n": result.tokens,
            "predicted_ms": cost.elapsed_ms,
            "predicted_per_second": 1000 * result.tokens / (cost.elapsed_ms or float("inf")),
        },
    }
    if body.response_fields:
        flat = reply | {
            f"{group}/{name}": value
            for group in ("timings", "generation_settings")
            for name, value in reply[group].items()
        }
        reply = {path: flat[path] for path in body.response_fields if path in flat}
    if not body.stream:
        return json_response(reply)
    return _events(
        *map(_compact_json, ({"index": 0, "content": result.text, "stop": False}, reply))
    )


def _with_choice(result: Result, kind: str, more: Json) -> Response:
    finish_reason = "length" if result.hit_limit else "stop"
    reply = {
        "id": _new_id(),
        "object": kind,
        "created": int(time.time()),
        "model": result.model,
        "choices": [{"index": 0, "text": result.text, **more, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": result.cost.context_rows,
            "completion_tokens": result.tokens,
            "total_tokens": result.cost.context_rows + result.tokens,
        },
    }
    return _events(_compact_json(reply), "[DONE]") if result.body.stream else json_response(reply)


def _compact_json(value: object) -> str:
    """llama.vim drops a reply unless it holds `"content":"` to the letter."""
    return json.dumps(value, separators=(",", ":"))


def _events(*data: str) -> Response:
    text = "".join(f"data: {each}\n\n" for each in data)
    return Response(text, headers={"Cache-Control": "no-cache"}, media_type="text/event-stream")


def _new_id() -> str:
    return f"cmpl-{secrets.token_hex(12)}"
