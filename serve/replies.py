"""An answer in the shape that each API's clients read.

Fitting may still change any part of an answer until it ends, and a stream can only
append. So a stream starts when the answer is known, and carries all its text in the first event.
"""

import json
import secrets
import time
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from midspan.core.completion import Cost
from midspan.serve.bodies import Body, Cut
from midspan.serve.limits import Cause, RefusedError

Json = dict[str, Any]

REFUSAL_HEADERS = {
    Cause.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    Cause.TOO_SLOW: {"Connection": "close"},
    Cause.BUSY: {"Retry-After": "1"},
    Cause.LOADING: {"Retry-After": "1"},
}


@dataclass(frozen=True)
class Result:
    body: Body
    cut: Cut
    cost: Cost
    model: str

    @property
    def tokens(self) -> int:
        return self.body.token_limit if self.cut.hit_limit else self.cost.tokens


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
    message = {"role": "assistant", "content": result.cut.text}
    kind = "chat.completion.chunk" if result.body.stream else "chat.completion"
    return _with_choice(result, kind, {"delta": message, "message": message})


def tabby(result: Result) -> Response:
    choices = [{"index": 0, "text": result.cut.text}]
    return json_response({"id": _new_id(), "choices": choices, "mode": "standard"})


def llama_cpp(result: Result) -> Response:
    body, cut, cost = result.body, result.cut, result.cost
    reply = {
        "index": 0,
        "content": "" if body.stream else cut.text,
        "model": result.model,
        "stop": True,
        "stop_type": "word" if cut.stop_word else "limit" if cut.hit_limit else "eos",
        "stopping_word": cut.stop_word,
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
        found = {path: _at(reply, path) for path in body.response_fields}
        reply = {path: value for path, value in found.items() if value is not None}
    if not body.stream:
        return json_response(reply)
    return _events(*map(_compact_json, ({"index": 0, "content": cut.text, "stop": False}, reply)))


def _at(reply: Any, path: str) -> Any:
    for name in path.split("/", 2):
        reply = reply.get(name) if isinstance(reply, dict) else None
    return reply


def _with_choice(result: Result, kind: str, more: Json) -> Response:
    finish_reason = "length" if result.cut.hit_limit else "stop"
    reply = {
        "id": _new_id(),
        "object": kind,
        "created": int(time.time()),
        "model": result.model,
        "choices": [{"index": 0, "text": result.cut.text, **more, "finish_reason": finish_reason}],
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
