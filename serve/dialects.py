"""What each kind of completion server wants to be asked, and where its answer stands."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from midspan.core.completion import Request, Snippet
from midspan.core.edits.sweep_prompt import FILE_SEPARATOR
from midspan.core.fill_templates import Gapped, Template
from midspan.core.schema import Api
from midspan.core.source_text import with_lf

ROUTES: dict[Api, str] = {
    "openai": "/v1/completions",
    "mistral": "/v1/fim/completions",
    "llama.cpp": "/infill",
    "ollama": "/api/generate",
    "vllm": "/v1/completions",
}
KNOWN_END = re.compile(r"(/v1)?((/fim)?/completions|/infill|/api(/generate)?)?$")
PREFIX_CHARS = 4000
SUFFIX_CHARS = 2000
# The prefix's start moves in steps, so that typing does not defeat the server's prompt cache.
PREFIX_STEP_CHARS = 500
LAST_TOKEN = r" ?([A-Za-z]+|[!-/:-@\[-`{-~]+)?\Z"
MAX_HEALED_CHARS = 32
HEALING_RIVALS = 16
CONTROL_TOKENS = r"<\|\w+\|>|<｜[^｜\s]+｜>|<fim_\w+>|<file_sep>|<EOT>"
TOKEN_LIMIT_REASONS = ("length", "limit", "model_length")
ABORT_REASONS = ("abort", "error", "content_filter", "insufficient_system_resource")


def endpoint_url(api: Api, url: str, route: str = "") -> str:
    """People give a host, a base such as `/v1`, or the whole route. `route` names another route."""
    address, mark, query = url.partition("?")
    scheme, _, rest = address.rstrip("/").partition("://")
    host, slash, path = rest.partition("/")
    path = slash + path
    if api not in ("openai", "mistral"):
        # Users know these by their OpenAI base, but their own routes lie beside that.
        path = KNOWN_END.sub("", path, count=1) + (route or ROUTES[api])
    elif route or not path.endswith("/completions"):
        base = re.sub(r"(/fim)?/completions$", "", path) if path else "/v1"
        path = base + (route or ROUTES[api]).removeprefix("/v1")
    return f"{scheme}://{host}{path}{mark}{query}"


@dataclass(frozen=True)
class Params:
    max_tokens: int
    stop: tuple[str, ...] = ()
    reads_suffix: bool = True
    template: Template | None = None
    """For vLLM, which refuses `suffix` and takes the model's own prompt."""
    files: tuple[str, ...] = ()
    """Sweep's prompt for a next edit, which is sent in place of the text around the cursor."""

    @property
    def control_token(self) -> re.Pattern[str]:
        """It ends an answer, and servers read it wherever a prompt spells it."""
        markers = self.template.markers if self.template else []
        return re.compile("|".join([CONTROL_TOKENS, *map(re.escape, markers)]))


def withheld(api: Api, request: Request, params: Params) -> str:
    """The prefix's end, which token healing keeps back for a left-to-right model to write again.

    Only llama.cpp can be made to write given text. From the others, only a space is kept back.
    """
    if params.reads_suffix:
        return ""
    pattern = LAST_TOKEN if api == "llama.cpp" else r" \Z"
    return found[0] if (found := re.search(pattern, request.prefix[-MAX_HEALED_CHARS:])) else ""


def request_body(api: Api, model: str, request: Request, params: Params) -> dict[str, Any]:
    typed, file = withheld(api, request, params), _gapped(request, params.control_token)
    file = file._replace(prefix=file.prefix[: len(file.prefix) - len(typed)])
    # Given an empty suffix, Ollama would put the code in the model's chat template.
    suffix: dict[str, Any] = {"suffix": file.suffix or "\n"} if params.reads_suffix else {}
    sampling = {"temperature": 0} | ({"stop": params.stop} if params.stop else {})
    body: dict[str, Any] = {"prompt": file.commented_prefix(), "stream": True}
    if params.files:
        texts = (_as_text(one, params.control_token) for one in params.files)
        body["prompt"] = "".join(FILE_SEPARATOR + text for text in texts)
    body |= {"model": model} if model else {}
    if api == "ollama":
        options = sampling | {"num_predict": params.max_tokens, "repeat_penalty": 1}
        return body | (suffix or {"raw": True}) | {"logprobs": True, "options": options}
    if api == "llama.cpp":
        body |= sampling | {"n_predict": params.max_tokens, "cache_prompt": True}
        body |= {"grammar": f"root ::= {json.dumps(typed)} .*"} if typed else {}
        body |= {"n_probs": HEALING_RIVALS if typed else 1}
        return body | (_infill(file) if suffix else {})
    body |= sampling | {"max_tokens": params.max_tokens}
    if api != "vllm":
        return body | suffix
    # By default vLLM leaves out the control token that ends a middle, and the next file follows on.
    body |= {"logprobs": 1, "skip_special_tokens": False, "spaces_between_special_tokens": False}
    if params.template:
        body["prompt"] = "".join(part for part, _ in params.template.parts(file))
    return body


def cut_to_window(request: Request, margin_chars: int = 0) -> Request:
    excess = max(len(request.prefix) - PREFIX_CHARS - margin_chars, 0)
    prefix = request.prefix[excess + -excess % PREFIX_STEP_CHARS :]
    return replace(request, prefix=prefix, suffix=request.suffix[: SUFFIX_CHARS + margin_chars])


def _as_text(given: str, control_token: re.Pattern[str]) -> str:
    valid = with_lf(given).encode(errors="replace").decode()
    return control_token.sub(lambda token: f"< {token[0][1:]}", valid)


def _gapped(request: Request, control_token: re.Pattern[str]) -> Gapped:
    request, text = cut_to_window(request), partial(_as_text, control_token=control_token)
    return Gapped(
        text(request.path),
        request.language,
        # Nearest to the file is best, and llama.cpp drops the first when it runs out of room.
        [Snippet(text(one.name), text(one.text).rstrip()) for one in reversed(request.snippets)],
        text(request.prefix),
        text(request.suffix),
    )


def _infill(file: Gapped) -> dict[str, Any]:
    line_start = file.prefix.rfind("\n") + 1
    return {
        "input_prefix": file.prefix[:line_start],
        "prompt": file.prefix[line_start:],
        "input_suffix": file.suffix,
        "input_extra": [{"filename": one.name, "text": f"{one.text}\n"} for one in file.others],
    }


class Token(NamedTuple):
    piece: bytes
    probability: float
    rivals: tuple["Token", ...] = ()
    """The likeliest tokens at its position."""


def after_typed(typed: str, tokens: tuple[Token, ...]) -> tuple[Token, ...]:
    """The tokens beyond `typed`, each with its probability given that `typed` is there."""
    left, added = typed.encode(), []
    for piece, probability, rivals in tokens:
        if len(piece) > len(left):
            others = (one for one in rivals if one.piece.startswith(left) and one.piece != piece)
            total = probability + sum(one.probability for one in others)
            if all(one.piece != piece for one in rivals):
                # The list stops above this token, so assume one unlisted rival that is as likely.
                total += probability
            is_constrained = left and len(rivals) > 1 and total
            added.append(Token(piece[len(left) :], probability / (total if is_constrained else 1)))
        left = left[len(piece) :]
    return tuple(added)


class Chunk(NamedTuple):
    """A whole reply, or one event of a stream."""

    text: str
    tokens: tuple[Token, ...] = ()
    finish: Literal["", "stop", "length", "abort"] = ""
    """Why the server stopped writing. Empty until it says so."""


def chunk_of(reply: object) -> Chunk | None:
    """Servers mix the shapes (Mercury answers Mistral's route in OpenAI's), so any will do."""
    match reply:
        case {"choices": [dict(fields), *_]} | [dict(fields), *_]:
            pass
        case {"choices": []}:
            return Chunk("")
        case dict(fields):
            pass
        case _:
            return None
    match fields:
        case (
            {"text": str(text)}
            | {"message": {"content": str(text)}}
            | {"delta": {"content": str(text)}}
            | {"content": str(text)}
            | {"response": str(text)}
        ):
            pass
        case {"text": None} | {"message": {}} | {"delta": {}} | {"finish_reason": str()}:
            text = ""
        case _:
            return None
    chunk = Chunk(text.encode(errors="replace").decode(), _tokens(fields))
    why = fields.get("finish_reason") or fields.get("done_reason") or fields.get("stop_type")
    if why in ABORT_REASONS or why in TOKEN_LIMIT_REASONS:
        return chunk._replace(finish="abort" if why in ABORT_REASONS else "length")
    has_stopped = why not in (None, "", "none") or fields.get("done") or fields.get("stop")
    return chunk._replace(finish="stop" if has_stopped else "")


def _tokens(fields: dict[str, Any]) -> tuple[Token, ...]:
    def token(piece: str | list[int], logprob: float) -> Token:
        spelt = piece.encode(errors="replace") if isinstance(piece, str) else bytes(iter(piece))
        return Token(spelt, math.exp(min(0.0, logprob)))

    def entry(one: dict[str, Any]) -> Token:
        rivals = tuple(map(entry, one.get("top_logprobs") or ()))
        return token(one.get("bytes") or one["token"], one["logprob"])._replace(rivals=rivals)

    try:
        match fields.get("completion_probabilities") or fields.get("logprobs"):
            case {"tokens": list(pieces), "token_logprobs": list(logprobs)}:
                return tuple(map(token, pieces, logprobs))
            case {"content": list(entries)} | list(entries):
                return tuple(map(entry, entries))
    except (LookupError, TypeError, ValueError, AttributeError):
        pass  # Older servers use other shapes, and their text is still of use.
    return ()
