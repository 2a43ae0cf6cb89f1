"""What three kinds of completion server want to be asked, and where their answer stands."""

import re
from typing import Any, Literal

from midspan.core.completion import Request

Api = Literal["openai", "mistral", "llama.cpp"]

ROUTES: dict[Api, str] = {
    "openai": "/v1/completions",
    "mistral": "/v1/fim/completions",
    "llama.cpp": "/infill",
}
PREFIX_CHARS = 4000
SUFFIX_CHARS = 2000
# The prefix's start moves in steps, so that typing does not defeat the server's prompt cache.
PREFIX_STEP_CHARS = 500


def endpoint_url(api: Api, url: str) -> str:
    """People give a host, a base such as `/v1`, or the whole route."""
    address, mark, query = url.partition("?")
    address = address.rstrip("/")
    if api == "llama.cpp" and address.count("/") > 2:
        # Its users know it by its OpenAI base, but `/infill` lies beside that, not under it.
        address = address.removesuffix("/v1")
    if not address.endswith(("/completions", "/infill")):
        has_base = address.count("/") > 2
        address += ROUTES[api].removeprefix("/v1") if has_base else ROUTES[api]
    return address + mark + query


def request_body(api: Api, request: Request, model: str, max_tokens: int) -> dict[str, Any]:
    excess = max(len(request.prefix) - PREFIX_CHARS, 0)
    prefix = _clean(request.prefix[excess + -excess % PREFIX_STEP_CHARS :])
    suffix = _clean(request.suffix[:SUFFIX_CHARS])
    body: dict[str, Any] = {"temperature": 0, "stream": False} | ({"model": model} if model else {})
    if api != "llama.cpp":
        return body | {"prompt": prefix, "suffix": suffix, "max_tokens": max_tokens}
    line_start = prefix.rfind("\n") + 1
    return body | {
        "input_prefix": prefix[:line_start],
        "prompt": prefix[line_start:],
        "input_suffix": suffix,
        "input_extra": [
            {"filename": _clean(each.name), "text": _clean(each.text)} for each in request.snippets
        ],
        "n_predict": max_tokens,
        "cache_prompt": True,
    }


def reply_text(reply: object) -> str | None:
    """Servers mix the shapes (Mercury answers Mistral's route in OpenAI's), so any will do."""
    match reply:
        case (
            {"choices": [{"text": str(text)}, *_]}
            | {"choices": [{"message": {"content": str(text)}}, *_]}
            | {"content": str(text)}
            | [{"content": str(text)}, *_]
        ):
            return _clean(text)
        case {"choices": [] | [{"text": None} | {"message": {"content": None}}, *_]}:
            return ""
    return None


def _clean(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).encode(errors="replace").decode()
