"""What plugins send over HTTP, and the request that each body means."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from midspan.core.completion import Completion, Request, Snippet
from midspan.core.credentials import without_credentials
from midspan.core.languages import canonical_language, language_of
from midspan.core.secrets import is_secret
from midspan.serve.language_guess import guess_language
from midspan.serve.limits import MAX_NAME_CHARS, MAX_OTHER_FILES, Cause, RefusedError
from midspan.serve.templated_prompts import Sides, sides_of

Item = TypeVar("Item")
Few = Annotated[list[Item], Field(max_length=MAX_OTHER_FILES, fail_fast=True)]
Text = Annotated[
    str, BeforeValidator(lambda it: it[0] if isinstance(it, list) and len(it) == 1 else it)
]
Stops = Annotated[Few[str], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)]

# Ignoring one of these would give a reply of the wrong shape or meaning, so they are refused.
HARMLESS_VALUES: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "logprobs": (False,),
    "n_probs": (0,),
    "logit_bias": ({}, []),
    "grammar": ("",),
    "json_schema": (),
    "lora": ([],),
    "mode": ("standard",),
}
BLANK_SUFFIX = "<|endoftext|>"  # Continue's Inception provider sends it for an empty one.
LANGUAGE_COMMENT = re.compile(r"\S{1,4} language: ([\w+#]{1,30})")  # minuet's first line


class Cut(NamedTuple):
    text: str
    stop_word: str = ""
    hit_limit: bool = False


class Body(BaseModel):
    """What all the APIs have in common. Unknown fields are ignored, and null means absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    stream: bool = False
    stop: Stops = []
    max_tokens: Annotated[int, Field(ge=-1)] = -1
    n_predict: Annotated[int, Field(ge=-2)] = -1
    n_indent: int = 0
    user: str = ""
    id_slot: int = -1
    cache_salt: str = ""
    response_fields: Few[str] = []

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_cannot_be_honoured(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            raise ValueError("should be a JSON object")
        given = {name: value for name, value in body.items() if value is not None}
        for name, harmless in HARMLESS_VALUES.items():
            if name in given and given[name] not in harmless:
                raise ValueError(f"midspan cannot honour this `{name}`; leave it out")
        return given

    @property
    def token_limit(self) -> int:
        """Negative for none. 0 is a warm-up, which is answered without the engine."""
        return self.n_predict if self.n_predict >= 0 else self.max_tokens

    @property
    def sender(self) -> str:
        return self.user or (f"slot {self.id_slot}" if self.id_slot >= 0 else "")

    def sides(self) -> Sides:
        raise NotImplementedError

    def request(self, defaults: Request) -> Request:
        prefix, suffix, snippets, path = self.sides()
        if any(len(name) > MAX_NAME_CHARS for name in (path, *(each.name for each in snippets))):
            message = f"A file's name is over {MAX_NAME_CHARS} characters"
            raise RefusedError(Cause.INVALID, message)
        # Plugins gather from any open file. A Windows path takes either kind of slash.
        snippets = tuple(
            Snippet(each.name, without_credentials(each.text, language_of(name)))
            for each in snippets
            if not is_secret(name := PureWindowsPath(each.name))
        )
        named = self.named_language(prefix) or language_of(PureWindowsPath(path))
        return replace(
            defaults,
            prefix=prefix,
            suffix=suffix,
            snippets=snippets,
            language=named or guess_language(prefix, suffix),
            max_lines=1 if "\n" in self.stop else defaults.max_lines,
            path=path.replace("\\", "/"),
            cache_salt=self.cache_salt,
        )

    def named_language(self, prefix: str) -> str:
        return canonical_language(named[1]) if (named := LANGUAGE_COMMENT.match(prefix)) else ""

    def cut(self, completion: Completion) -> Cut:
        """The engine ends its own answers, so the client's limits are applied afterwards."""
        text, tokens = completion.text, completion.cost.tokens
        hit_limit = 0 <= self.token_limit < max(tokens, 1)
        if hit_limit:
            text = text[: len(text) * self.token_limit // max(tokens, 1)]
        first, *later = text.split("\n")
        indented = takewhile(
            lambda line: not line.strip() or len(line) - len(line.lstrip()) >= self.n_indent, later
        )
        kept = "\n".join([first, *indented])
        if kept != text:
            text, hit_limit = kept.rstrip(), False
        if stops := [(text.index(word), word) for word in self.stop if word and word in text]:
            start, word = min(stops)
            return Cut(text[:start], stop_word=word)
        return Cut(text, hit_limit=hit_limit)


class PromptBody(Body):
    """For OpenAI's and Mistral's routes, and llama.cpp's `/completion`."""

    prompt: Text
    suffix: str = ""

    def sides(self) -> Sides:
        if not self.suffix:
            return sides_of(self.prompt)
        return Sides(self.prompt, "" if self.suffix == BLANK_SUFFIX else self.suffix)


class ExtraFile(BaseModel):
    filename: str = ""
    text: str


class InfillBody(Body):
    input_prefix: str
    input_suffix: str
    prompt: Text = ""
    """The cursor's line up to the cursor."""
    input_extra: Few[ExtraFile] = []
    """Oldest first."""

    def sides(self) -> Sides:
        snippets = tuple(Snippet(each.filename, each.text) for each in reversed(self.input_extra))
        return Sides(self.input_prefix + self.prompt, self.input_suffix, snippets)


class TabbySnippet(BaseModel):
    filepath: str = ""
    body: str


class Segments(BaseModel):
    prefix: str
    suffix: str | None = None
    filepath: str | None = None
    declarations: Few[TabbySnippet] | None = None
    relevant_snippets_from_changed_files: Few[TabbySnippet] | None = None
    relevant_snippets_from_recently_opened_files: Few[TabbySnippet] | None = None


class TabbyBody(Body):
    segments: Segments
    language: Annotated[str, Field(max_length=100)] = ""

    def sides(self) -> Sides:
        segments = self.segments
        groups = (
            segments.declarations,
            segments.relevant_snippets_from_changed_files,
            segments.relevant_snippets_from_recently_opened_files,
        )
        snippets = (Snippet(each.filepath, each.body) for group in groups for each in group or ())
        suffix, path = segments.suffix or "", segments.filepath or ""
        return Sides(segments.prefix, suffix, tuple(snippets), path)

    def named_language(self, prefix: str) -> str:
        return canonical_language(self.language)
