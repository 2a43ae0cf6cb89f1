"""LSP language identifiers, from file names and from editors' own names for them."""

from pathlib import PurePath

SUFFIXES_BY_LANGUAGE = {
    "c": "c h",
    "clojure": "clj cljs cljc",
    "cpp": "cpp cc cxx c++ hpp hh hxx h++ ipp inl cu cuh ino",
    "csharp": "cs csx",
    "css": "css",
    "dart": "dart",
    "elixir": "ex exs",
    "erlang": "erl hrl",
    "fsharp": "fs fsi fsx",
    "go": "go",
    "groovy": "groovy gradle",
    "haskell": "hs",
    "html": "html htm",
    "ini": "ini cfg",
    "java": "java",
    "javascript": "js mjs cjs",
    "javascriptreact": "jsx",
    "json": "json",
    "jsonc": "jsonc",
    "julia": "jl",
    "kotlin": "kt kts",
    "latex": "tex",
    "lua": "lua",
    "makefile": "mk",
    "markdown": "md markdown",
    "ocaml": "ml mli",
    "perl": "pl pm",
    "php": "php phtml",
    "plaintext": "txt",
    "powershell": "ps1 psm1",
    "python": "py pyi pyw",
    "r": "r",
    "ruby": "rb rake gemspec",
    "rust": "rs",
    "scala": "scala sc",
    "scss": "scss",
    "shellscript": "sh bash zsh ksh",
    "sql": "sql",
    "svelte": "svelte",
    "swift": "swift",
    "toml": "toml",
    "typescript": "ts mts cts",
    "typescriptreact": "tsx",
    "vue": "vue",
    "xml": "xml",
    "yaml": "yaml yml",
    "zig": "zig",
}
LANGUAGE_BY_SUFFIX = {
    f".{suffix}": language
    for language, suffixes in SUFFIXES_BY_LANGUAGE.items()
    for suffix in suffixes.split()
}
LANGUAGE_BY_NAME = {
    ".bash_profile": "shellscript",
    ".bashrc": "shellscript",
    ".profile": "shellscript",
    ".zshrc": "shellscript",
    "cmakelists.txt": "cmake",
    "dockerfile": "dockerfile",
    "gemfile": "ruby",
    "gnumakefile": "makefile",
    "jsconfig.json": "jsonc",
    "makefile": "makefile",
    "rakefile": "ruby",
    "tsconfig.json": "jsonc",
}
USUAL_NAMES = {"cmake": "CMakeLists.txt", "dockerfile": "Dockerfile", "makefile": "Makefile"}
COMMENT_FORMS = {
    "# %s": "cmake dockerfile elixir julia makefile perl powershell python r ruby shellscript "
    "toml yaml",
    "-- %s": "haskell lua sql",
    "; %s": "clojure ini",
    "%% %s": "erlang latex",
    "/* %s */": "css",
    "(* %s *)": "ocaml",
    "<!-- %s -->": "html markdown svelte vue xml",
}
ALIASES = {"c#": "csharp", "make": "makefile", "shell": "shellscript", "text": "plaintext"}


def language_of(path: PurePath) -> str:
    """The language of a file with this name, or "" when it is unknown."""
    by_name = LANGUAGE_BY_NAME.get(path.name.lower())
    return by_name or LANGUAGE_BY_SUFFIX.get(path.suffix.lower(), "")


def canonical_language(name: str) -> str:
    """The LSP identifier for a name such as Neovim's `sh` or `cs`. Others pass through."""
    name = name.strip().lower()
    return ALIASES.get(name) or LANGUAGE_BY_SUFFIX.get(f".{name}", name)


def file_name_for(language: str) -> str:
    """A name that `language_of` gives this language, or "" when there is none."""
    if language in SUFFIXES_BY_LANGUAGE and language not in USUAL_NAMES:
        return f"main.{SUFFIXES_BY_LANGUAGE[language].split()[0]}"
    return USUAL_NAMES.get(language, "")


def comment_in(language: str, text: str) -> str:
    form = next(
        (form for form, names in COMMENT_FORMS.items() if language in names.split()), "// %s"
    )
    return form % text
