"""The one typed schema of settings. `core.settings` fills it from files, variables and flags."""

from typing import Annotated, Literal, NamedTuple, Self, cast, get_args
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from midspan.core.completion import DEFAULT_MAX_LINES

Api = Literal["openai", "mistral", "llama.cpp", "ollama", "vllm"]

USUAL_URLS = {
    "llama.cpp": "http://127.0.0.1:8080",
    "ollama": "http://127.0.0.1:11434",
    "vllm": "http://127.0.0.1:8000",
}


class OwnServer(NamedTuple):
    api: Api
    url: str
    model: str


def own_server(engine: str) -> OwnServer | None:
    """The `engine` setting names one as `KIND[+URL][#MODEL]`."""
    address, _, model = engine.partition("#")
    kind, has_url, url = address.partition("+")
    if (kind := kind.strip().lower()) not in get_args(Api):
        return None
    url = url.strip() if has_url else USUAL_URLS.get(kind, "")
    return OwnServer(cast(Api, kind), url, unquote(model).strip())


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _check_engine(engine: str) -> str:
    if engine in ("in-process", "shared"):
        return engine
    server = own_server(engine)
    url = urlsplit(server.url if server else engine)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(
            "should be in-process, shared, llama.cpp, ollama, vllm, a URL that starts with "
            "http(s)://, or a kind of server and its URL, as in openai+https://host/v1"
        )
    if "@" in url.netloc or url.query:
        raise ValueError("should hold no password or query; put the key in MIDSPAN_API_KEY")
    return engine


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
NotBool = BeforeValidator(_refuse_bool)
DebounceMs = Annotated[int, Field(ge=0, le=5000), NotBool]
Eagerness = Annotated[float, Field(ge=0, le=1), NotBool]
MaxLines = Annotated[int, Field(ge=1, le=256), NotBool]
ContextTokens = Annotated[int, Field(ge=0, le=8192), NotBool]
TimeoutS = Annotated[float, Field(gt=0, le=3600), NotBool]
Device = Literal["auto", "cpu", "cuda", "mps"]
Verify = Literal["auto", "off", "rank", "exact"]
ArmName = Annotated[Name, Field(max_length=100)]

STRICT_AND_DOCUMENTED = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class LanguageSettings(BaseModel):
    """What may differ by language. Whatever is left out follows the general setting."""

    model_config = STRICT_AND_DOCUMENTED

    enabled: bool | None = None
    """Set to false to offer no suggestions in this language."""
    auto_trigger: bool | None = None
    """Suggest while typing in this language."""
    eagerness: Eagerness | None = None
    """How unsure a suggestion may be while typing in this language."""
    max_lines: MaxLines | None = None
    """The most lines in a suggestion in this language."""
    next_edits: bool | None = None
    """Offer the edit that follows from your last ones in this language."""
    debounce_ms: DebounceMs | None = None
    """Wait this long after a keystroke in this language."""
    context_tokens: ContextTokens | None = None
    """Tokens of code from other files to offer the model in this language."""


class ArmSettings(BaseModel):
    """One side of a comparison: a server if `url` is given, else your settings with overrides."""

    model_config = STRICT_AND_DOCUMENTED

    model: Name | None = None
    """As the general setting. For a server, its own name for the model."""
    adapter: Name | None = None
    """As the general setting."""
    device: Device | None = None
    """As the general setting."""
    verify: Verify | None = None
    """As the general setting."""
    cache: bool | None = None
    """As the general setting."""
    url: Name | None = None
    """A server's address. The code around the cursor is sent there."""
    api: Api | None = None
    """How that server is asked."""
    key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The name of the environment variable that holds the server's key."""
    max_tokens: Annotated[int, Field(ge=1, le=4096), NotBool] | None = None
    """The most that a server may generate; 64 by default."""
    timeout_s: TimeoutS | None = None
    """A slower answer counts as a failure. By default a server has 3 seconds."""

    @property
    def host(self) -> str:
        return urlsplit(self.url or "").netloc

    @model_validator(mode="before")
    @classmethod
    def _take_luas_empty_table(cls, value: object) -> object:
        return {} if value == [] else value

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = self.model_dump(exclude_none=True).keys()
        if self.url is None:
            if misplaced := given & {"api", "key_env", "max_tokens"}:
                raise ValueError(f"has `{min(misplaced)}` but no `url`")
        elif misplaced := given & ENGINE_KEYS - {"model"}:
            raise ValueError(f"is a server, so `{min(misplaced)}` does not apply")
        elif urlsplit(self.url).scheme not in ("http", "https") or not self.host:
            raise ValueError("needs a `url` that starts with http:// or https://")
        elif "@" in self.host:
            raise ValueError("has a password in its `url`; name a variable in `key_env` instead")
        elif self.api is None:
            raise ValueError("needs an `api`: openai, mistral, llama.cpp, ollama or vllm")
        return self


class Settings(BaseModel):
    """Everything that a user can set."""

    model_config = STRICT_AND_DOCUMENTED

    engine: Annotated[Name, AfterValidator(_check_engine)] = "in-process"
    """Where the model runs: `in-process`, `shared` by all your editors, the URL of a
    `midspan serve`, or your own server: `llama.cpp`, `ollama#MODEL`, `vllm+URL`, `openai+URL#MODEL`
    or `mistral+URL#MODEL`. A server is sent the code around the cursor."""
    model: Name = "auto"
    """A preset's name or file, a Hugging Face model id, a checkpoint folder or a GGUF file. `auto`
    is the best preset that this machine runs quickly."""
    adapter: Name = "auto"
    """`auto` for the preset's own adapter, `none`, or the path of an adapter."""
    device: Device = "auto"
    """Where the model runs."""
    threads: Annotated[int, Field(ge=0, le=1024), NotBool] = 0
    """CPU threads for the model. 0 chooses for you."""
    verify: Verify = "auto"
    """How hard a causal model searches: `rank` tries more branches when you ask, `off` spends no
    more than on typing, and `exact` writes no branches. `auto` follows the preset."""
    temperature: Annotated[float, Field(ge=0, le=2), NotBool] = 0.0
    """Above 0, a causal model samples its tokens. Other models refuse it."""
    cache: bool = True
    """Keep the KV cache between keystrokes. Off is the slow reference path."""

    enabled: bool = True
    """Offer suggestions. While off, no model is loaded."""
    auto_trigger: bool = True
    """Suggest while typing. While off, suggestions come only when asked for."""
    eagerness: Eagerness = 0.5
    """How unsure a suggestion may be while typing. Lower shows less, and is right more often.
    1 holds nothing back, and suggests in comments too."""
    max_lines: MaxLines = DEFAULT_MAX_LINES
    """The most lines in a suggestion. 1 keeps every answer on the cursor's line."""
    next_edits: bool = True
    """After an edit, offer the one that follows from it, such as a rename's next use."""
    debounce_ms: DebounceMs = 0
    """Wait this long after a keystroke before asking the model."""
    prefetch: bool = True
    """Use idle time to prepare the next suggestion and the next line's context."""
    battery_saver: bool = True
    """On battery, wait at least 150 ms after a keystroke and do not prefetch."""
    project: bool = True
    """Index the workspace, so that suggestions know its names and lines, and read further above
    the cursor while you are idle."""
    send_project: bool = False
    """Let what the index finds go to a server too: a remote `engine`, or an arm with a `url`."""
    context_tokens: ContextTokens = 0
    """Tokens of code from other files to put in every prompt, for any model or server. With 0, a
    causal model reads such code only while you are idle."""
    exclude: tuple[str, ...] = ()
    """Files to keep private, as .gitignore patterns. The patterns of all sources add up."""
    plain_completion: bool = False
    """Also suggest in the completion menu, for editors with no ghost text."""
    unload_after_s: Annotated[float, Field(ge=0, le=604_800), NotBool] = 900
    """Free the model's memory after this many idle seconds. 0 keeps it loaded."""
    timeout_s: TimeoutS = 60
    """Give up on an answer after this many seconds. Loading the model does not count."""
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    """How much the language server writes to standard error. It never writes source text."""
    languages: dict[str, LanguageSettings] = {}
    """Overrides by LSP language identifier, such as `markdown`."""

    arena: Literal["off", "pair", "blind"] = "off"
    """Compare the `arms`: `pair` shows two answers to choose from, `blind` one arm's at random."""
    arms: Annotated[dict[ArmName, ArmSettings], Field(max_length=16)] = {}
    """The models, settings or servers that the arena compares, by a name of your choice."""
    arena_log_code: bool = False
    """Log the code around the cursor and both answers with each vote."""

    @property
    def engine_host(self) -> str:
        """The server that answers, if one does. The arena runs its own arms."""
        server = own_server(self.engine)
        return urlsplit(server.url if server else self.engine).netloc if self.arena == "off" else ""

    @property
    def is_remote(self) -> bool:
        has_remote_arm = self.arena != "off" and any(arm.url for arm in self.arms.values())
        return has_remote_arm or bool(self.engine_host)

    @property
    def sends_project(self) -> bool:
        """Whether requests carry what the index finds. All of an arena's arms are asked alike."""
        return self.project and (self.send_project or not self.is_remote)

    def for_language(self, language: str) -> "Settings":
        """These settings with the overrides for `language`. Off in general is off everywhere."""
        overrides = self.languages.get(language)
        if overrides is None:
            return self
        enabled = self.enabled and overrides.enabled is not False
        update = overrides.model_dump(exclude_none=True) | {"enabled": enabled}
        return self.model_copy(update=update)


ENGINE_KEYS = frozenset({"model", "adapter", "device", "threads", "verify", "temperature", "cache"})
"""Changing one of these means building the completer again."""

WORKSPACE_TUNABLE_KEYS = frozenset(
    {
        "threads",
        "verify",
        "cache",
        "eagerness",
        "max_lines",
        "debounce_ms",
        "context_tokens",
        "exclude",
        "languages",
    }
)
WORKSPACE_OFF_ONLY_KEYS = frozenset(
    {"enabled", "auto_trigger", "next_edits", "prefetch", "project"}
)
"""A workspace file comes with someone else's repository. It may use only these two groups."""
