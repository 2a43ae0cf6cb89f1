"""Deciding whether a file is private. A rule that cannot be read makes its files private."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath

from midspan.core import exclusions
from midspan.core.errors import MidspanError
from midspan.core.paths import Stamp, on_this_system, stamp_of
from midspan.core.patterns import Patterns
from midspan.core.projects import WORKSPACE_FILE, is_root, user_config_path
from midspan.core.secrets import is_secret

IGNORE_FILE = ".midspanignore"
SECRET_LANGUAGES = frozenset({"dotenv", "env", "netrc", "pem"})
MAX_QUOTED_CHARS = 200


@dataclass(frozen=True)
class _Source:
    """What one file, or the editor, asks to keep private."""

    name: str
    lines: tuple[str, ...] = ()
    problem: str = ""


def holds_secrets(path: PurePath, language: str = "") -> bool:
    """Whether its name, its link's target or its language says so. No rule changes this."""
    return language in SECRET_LANGUAGES or any(map(is_secret, _names_of(path)))


class Privacy:
    """Looks at the rules' files on every call, so a new rule holds from the next keystroke on.

    It never opens the file that it is asked about, and may be called from any thread.
    """

    def __init__(self, roots: Iterable[PurePath] = ()) -> None:
        self.roots = tuple(roots)
        """The folders that the user has opened, or named to a command."""
        self.revision = 0
        """Rises when a rule is seen to have changed. Whatever was read before may be private."""
        self.called_secret: frozenset[PurePath] = frozenset()
        """Files that the editor last opened in a secret language, whatever their names say."""
        self._user_file = str(user_config_path())
        self._variables = _read(f"{exclusions.VARIABLE_PREFIX}EXCLUDE", exclusions.in_environment)
        self._editor = _Source("")
        self._stamps: dict[str, Stamp] = {}
        self._read_file = lru_cache(maxsize=1024)(_read_file)
        self._rule_files = lru_cache(maxsize=1024)(_rule_files)
        self._patterns = lru_cache(maxsize=1024)(Patterns)
        self._tops = lru_cache(maxsize=1024)(lambda folder, roots: list(_tops(folder, roots)))
        self._reason = lru_cache(maxsize=1024)(self._find_reason)

    def take_editor_settings(self, settings: Mapping[str, object]) -> None:
        name = "the editor's settings"
        source = _read(name, lambda: exclusions.in_settings(name, settings))
        self.revision += source != self._editor
        self._editor = source

    def take_editor_language(self, path: PurePath, language: str) -> None:
        before, names = self.called_secret, set(_names_of(path))
        self.called_secret = before | names if language in SECRET_LANGUAGES else before - names
        self.revision += self.called_secret != before

    def why_private(self, path: PurePath, language: str = "") -> str:
        """One sentence for the user, or "" for a file that may be read. `path` is absolute."""
        names, roots = _names_of(path), self.roots
        is_called_secret = language in SECRET_LANGUAGES or not self.called_secret.isdisjoint(names)
        own = (self._source(self._user_file), self._variables, self._editor)
        files = self._rule_files(tuple(name.parent for name in names), roots)
        placed = tuple((folder, source) for folder, file in files if (source := self._source(file)))
        return self._reason(names, is_called_secret, roots, tuple(filter(None, own)), placed)

    def look_for_changes(self, folders: Iterable[str]) -> None:
        """Raise `revision` if a rule in `folders` has changed. It costs less than `why_private`."""
        for folder in folders:
            for name in (IGNORE_FILE, WORKSPACE_FILE):
                self._source(f"{folder.rstrip(os.sep)}{os.sep}{name}")

    def look_again(self) -> None:
        """The same for all the rules' files that were looked at so far."""
        for file in list(self._stamps):
            self._source(file)

    def first_problem(self) -> str:
        """Why one of the rules' files that were looked at so far cannot be read."""
        sources = (self._source(file) for file, stamp in list(self._stamps.items()) if stamp)
        return next((source.problem for source in sources if source and source.problem), "")

    def _source(self, file: str) -> _Source | None:
        stamp = stamp_of(file)
        self.revision += self._stamps.get(file, stamp) != stamp
        self._stamps[file] = stamp
        return self._read_file(file, stamp) if stamp else None

    def _find_reason(
        self,
        names: tuple[PurePath, ...],
        is_called_secret: bool,
        roots: tuple[PurePath, ...],
        own: tuple[_Source, ...],
        placed: tuple[tuple[PurePath, _Source], ...],
    ) -> str:
        label = names[0].name
        if is_called_secret or any(map(is_secret, names)):
            return f"{label} is a secret file, and midspan never reads secrets"
        for source in own:
            if source.problem:
                return f"Every file is private until this is mended: {source.problem}"
        for folder, source in placed:
            if source.problem and any(folder in name.parents for name in names):
                return f"Files under {folder} are private until this is mended: {source.problem}"
        for name in names:
            rules = [(folder, source, False) for folder, source in placed]
            for source in (one for one in own if one.lines):
                rules += [(top, source, True) for top in self._tops(name.parent, roots)]
            for folder, source, is_own in rules:
                if line := self._patterns(source.lines, folder, is_own).match(name):
                    where = "" if source.name.endswith(IGNORE_FILE) else "`exclude` in "
                    return f"{label} matches `{line[:MAX_QUOTED_CHARS]}` of {where}{source.name}"
        return ""


def _read(name: str, read_lines: Callable[[], tuple[str, ...]]) -> _Source:
    try:
        return _Source(name, read_lines())
    except MidspanError as error:
        return _Source(name, problem=str(error))


def _read_file(file: str, _: Stamp) -> _Source:
    read = exclusions.in_ignore_file if file.endswith(IGNORE_FILE) else exclusions.in_settings_file
    return _read(file, lambda: read(Path(file)))


def _names_of(path: PurePath) -> tuple[PurePath, ...]:
    """The path itself and, where it leads through a link, the real one."""
    local = on_this_system(path)
    if local is None:
        return (path,)
    plain, real = os.path.normpath(local), os.path.realpath(local)
    return (Path(plain),) if plain == real else (Path(plain), Path(real))


def _rule_files(
    folders: tuple[PurePath, ...], roots: tuple[PurePath, ...]
) -> list[tuple[PurePath, str]]:
    """The files that may hold rules. Those of other roots may name a link that leads here."""
    above = [each for folder in folders for each in (folder, *folder.parents)]
    return [
        (folder, str(folder / name))
        for folder in dict.fromkeys([*above, *roots])
        if on_this_system(folder)
        for name in (IGNORE_FILE, WORKSPACE_FILE)
    ]


def _tops(parent: PurePath, roots: tuple[PurePath, ...]) -> Iterator[PurePath]:
    """The folders that the user's own patterns count from, for the files in `parent`.

    Opening an excluded folder must not lift the rule, so they count from the opened folder and
    those above it, as far as the one that holds the outermost project.
    """
    yield from roots
    above = [parent, *parent.parents]
    opened = {name for root in roots for name in _names_of(root)}.intersection(above)
    projects = list(filter(is_root, above))
    has_reached_root = not opened
    for folder in above:
        has_reached_root = has_reached_root or folder in opened
        if has_reached_root or folder in projects:
            yield folder
        if projects and folder == projects[-1].parent:
            return
