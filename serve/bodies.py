"""What plugins send over HTTP, and the request that each body means."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from midspan.core.completion import Request, Snippet
from midspan.core.credentials import without_credentials
from midspan.core.fill_templates import TEMPLATES
from midspan.core.languages import canonical_language, language_of
from midspan.core.secrets import is_secret
from midspan.serve.language_guess import guess_language
from midspan.serve.limits import MAX_NAME_CHARS, MAX_OTHER_FILES, Cause, RefusedError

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
BLANK_SUFFIX = "<|endoftext|>"  # Continue's Inception provider sends this for an empty suffix.
LANGUAGE_COMMENT = re.compile(r"\S{1,4} language: ([\w+#]{1,30})")  # minuet's first line

# Plugins also write Code Llama's and Codestral's formats, in which midspan prompts no model.
FORMATS = (
    *(template.own_file for template in TEMPLATES if "{path}" not in template.own_file),
    "<fim_suffix>{suffix}<fim_prefix>{prefix}<fim_middle>",  # Mellum's, without its path.
    "<PRE> {prefix} <SUF>{suffix} <MID>",
)
FILE_SEPARATOR = re.compile(r"<\|file_sep\|>|<file_sep>|<filename>")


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

    def texts(self) -> Request:
        """A request with only what the body itself says: both sides, other files and names."""
        raise NotImplementedError

    def request(self, defaults: Request) -> Request:
        given = self.texts()
        prefix, suffix, snippets, path = given.prefix, given.suffix, given.snippets, given.path
        if any(len(name) > MAX_NAME_CHARS for name in (path, *(each.name for each in snippets))):
            message = f"A file's name is over {MAX_NAME_CHARS} characters"
            raise RefusedError(Cause.INVALID, message)
        # Plugins gather text from any open file. `PureWindowsPath` reads both kinds of slash.
        snippets = tuple(
            Snippet(each.name, without_credentials(each.text, language_of(name)))
            for each in snippets
            if not is_secret(name := PureWindowsPath(each.name))
        )
        named = given.language or (
            comment[1] if (comment := LANGUAGE_COMMENT.match(prefix)) else ""
        )
        language = canonical_language(named) or language_of(PureWindowsPath(path))
        return replace(
            defaults,
            prefix=prefix,
            suffix=suffix,
            snippets=snippets,
            language=language or guess_language(prefix, suffix),
            max_lines=1 if "\n" in self.stop else defaults.max_lines,
            path=path.replace("\\", "/"),
            cache_salt=self.cache_salt,
        )


class PromptBody(Body):
    """For OpenAI's and Mistral's routes, and llama.cpp's `/completion`."""

    prompt: Text
    suffix: str = ""

    def texts(self) -> Request:
        if not self.suffix:
            return request_in(self.prompt)
        return Request(self.prompt, "" if self.suffix == BLANK_SUFFIX else self.suffix)


class OtherFile(BaseModel):
    """llama.cpp and Tabby have their own names for these fields."""

    name: str = Field("", validation_alias=AliasChoices("filename", "filepath"))
    text: str = Field(validation_alias=AliasChoices("text", "body"))


class InfillBody(Body):
    input_prefix: str
    input_suffix: str
    prompt: Text = ""
    """The cursor's line up to the cursor."""
    input_extra: Few[OtherFile] = []
    """Oldest first."""

    def texts(self) -> Request:
        snippets = tuple(Snippet(each.name, each.text) for each in reversed(self.input_extra))
        return Request(self.input_prefix + self.prompt, self.input_suffix, snippets=snippets)


class Segments(BaseModel):
    prefix: str
    suffix: str | None = None
    filepath: str | None = None
    declarations: Few[OtherFile] | None = None
    relevant_snippets_from_changed_files: Few[OtherFile] | None = None
    relevant_snippets_from_recently_opened_files: Few[OtherFile] | None = None


class TabbyBody(Body):
    segments: Segments
    language: Annotated[str, Field(max_length=100)] = ""

    def texts(self) -> Request:
        segments = self.segments
        groups = (
            segments.declarations,
            segments.relevant_snippets_from_changed_files,
            segments.relevant_snippets_from_recently_opened_files,
        )
        snippets = (Snippet(each.name, each.text) for group in groups for each in group or ())
        suffix, path = segments.suffix or "", segments.filepath or ""
        return Request(segments.prefix, suffix, self.language, snippets=tuple(snippets), path=path)


def request_in(prompt: str) -> Request:
    """Takes apart a prompt in some model's own template. Any other prompt is all prefix."""
    for each in FORMATS:
        opens, first_side, divides, _, closes = re.split(r"\{(prefix|suffix)\}", each)
        before, _, rest = prompt.removesuffix(closes).partition(opens)
        first, is_divided, second = rest.partition(divides)
        if is_divided and prompt.endswith(closes):
            prefix, suffix = (first, second) if first_side == "prefix" else (second, first)
            snippets, path = _files_in(before)
            return Request(prefix, suffix, snippets=snippets, path=path)
    if prompt.startswith("[SUFFIX]") and "[PREFIX]" in prompt:
        suffix, _, prefix = prompt.removeprefix("[SUFFIX]").partition("[PREFIX]")
        return Request(prefix, suffix)
    return Request(prompt)


def _files_in(text: str) -> tuple[tuple[Snippet, ...], str]:
    """Other files, the nearest to the prefix first, and the name that the prefix stands under."""
    parts = FILE_SEPARATOR.split(text)[1:][-MAX_OTHER_FILES:]
    files = [part.partition("\n") for part in reversed(parts)]
    path = files[0][0].strip() if files and not files[0][2].strip() else ""
    return tuple(Snippet(name, lines) for name, _, lines in files if lines.strip()), path
