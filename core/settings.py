"""Settings, layered. Later wins: defaults, the user's file, the workspace's, `MIDSPAN_*`, the
editor's settings, flags. A wrong value is named and skipped, so the one beneath it stays.
"""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from midspan.core import exclusions
from midspan.core.config_files import read_toml
from midspan.core.errors import MidspanError
from midspan.core.exclusions import VARIABLE_PREFIX
from midspan.core.languages import canonical_language
from midspan.core.projects import WORKSPACE_FILE, user_config_path
from midspan.core.schema import (
    WORKSPACE_OFF_ONLY_KEYS,
    WORKSPACE_TUNABLE_KEYS,
    LanguageSettings,
    Settings,
)

FORMAT_VERSION = 1
PRIVATE_MEANWHILE = "the files that it covers are private meanwhile"


def load_settings(
    workspace: Path | None = None,
    lsp: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> tuple[Settings, list[str]]:
    """The settings in force, and one line for each problem. A value of None means "not set"."""
    values: dict[str, Any] = {"languages": {}}
    problems: list[str] = []
    layer = partial(_Layer, values, problems)
    layer(str(user_config_path())).add_file()
    if workspace is not None:
        layer(str(workspace / WORKSPACE_FILE), is_trusted=False).add_file()
    for name, text in os.environ.items():
        layer(name).add(_in_variable(name, text))
    layer("editor settings").add(lsp or {})
    layer("command line").add(flags or {})
    if values.get("arena", "off") != "off" and len(values.get("arms", ())) < 2:
        problems.append("`arena` needs two `arms` or more, so it is off")
        del values["arena"]
    settings = Settings(**values)
    if workspace and settings.is_remote and not settings.send_project:
        # A workspace file comes with someone else's repository, and may not widen what is sent.
        settings = _with_context_tokens_within(settings, load_settings(None, lsp, flags)[0])
    return settings, problems


def _with_context_tokens_within(settings: Settings, own: Settings) -> Settings:
    def least(name: str) -> dict[str, int]:
        budgets = (each.for_language(name).context_tokens for each in (settings, own))
        return {"context_tokens": min(budgets)}

    languages = {
        name: one.model_copy(update=least(name)) for name, one in settings.languages.items()
    }
    return settings.model_copy(update={**least(""), "languages": languages})


def _in_variable(name: str, text: str) -> dict[str, object]:
    key = name.removeprefix(VARIABLE_PREFIX).lower()
    # Other variables share the prefix, so only a near miss counts as a mistake.
    is_setting = name.startswith(VARIABLE_PREFIX) and _closest(key, Settings.model_fields, 0.85)
    if not (is_setting and text.strip()):
        return {}
    return {key: [part.strip() for part in text.split(",")] if key == "exclude" else text}


@dataclass
class _Layer:
    """One source, which adds to the values and the problems of those beneath it."""

    values: dict[str, Any]
    problems: list[str]
    source: str
    is_trusted: bool = True

    def add_file(self) -> None:
        try:
            table = read_toml(Path(self.source))
        except MidspanError as error:
            self.problems.append(f"{error}; {PRIVATE_MEANWHILE}")
            return
        if str(table.pop("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
            self.problems.append(
                f"{self.source}: this midspan knows only `version = {FORMAT_VERSION}`, "
                "and reads the file as that"
            )
        self.add(table)

    def add(self, table: Mapping[str, Any]) -> None:
        for key, value in table.items():
            if key == "languages":
                self._add_languages(value)
            elif key == "arms" and (isinstance(value, Mapping) or value == []):
                for name, arm in dict(value).items():
                    self._set(self.values, Settings, key, {**self.values.get(key, {}), name: arm})
            elif key == "exclude":
                self._add_exclusions(value)
            else:
                self._set(self.values, Settings, key, value)

    def _add_exclusions(self, given: object) -> None:
        """They are read as `Privacy` reads them, so that a problem says what really happens."""
        try:
            patterns = exclusions.in_settings(self.source, {"exclude": given})
            self.values["exclude"] = (*self.values.get("exclude", ()), *patterns)
        except MidspanError as error:
            self.problems.append(f"{error}; {PRIVATE_MEANWHILE}")

    def _add_languages(self, tables: object) -> None:
        for name, given in self._table("languages", tables).items():
            where = f"languages.{name}"
            table = {"enabled": given} if isinstance(given, bool) else self._table(where, given)
            for key, value in table.items():
                own = self.values["languages"].setdefault(canonical_language(name), {})
                self._set(own, LanguageSettings, key, value, f"{where}.")

    def _table(self, name: str, value: object) -> Mapping[str, Any]:
        # Lua cannot tell an empty table from an empty list.
        if not isinstance(value, Mapping) and value not in (None, []):
            self.problems.append(f"{self.source}: `{name}` should be a table; it is ignored")
        return value if isinstance(value, Mapping) else {}

    def _set(
        self, into: dict[str, Any], schema: type[BaseModel], key: str, value: object, path: str = ""
    ) -> None:
        if value is None:
            return
        try:
            value = _validate(schema, key, value, self.is_trusted)
        except MidspanError as error:
            self.problems.append(f"{self.source}: `{path}{key}` {error}; it is ignored")
            return
        # A workspace saying `enabled = true` must not undo the user's `false`.
        if self.is_trusted or not (key in WORKSPACE_OFF_ONLY_KEYS and value):
            into[key] = value


def _validate(schema: type[BaseModel], key: str, value: object, trusted: bool) -> Any:
    if key not in schema.model_fields:
        closest = _closest(key, schema.model_fields, cutoff=0.7)
        raise MidspanError("is not a setting" + (f" (is it `{closest}`?)" if closest else ""))
    if not trusted and key not in WORKSPACE_TUNABLE_KEYS | WORKSPACE_OFF_ONLY_KEYS:
        raise MidspanError("cannot be set by a workspace, only by you")
    try:
        return getattr(schema.model_validate({key: value}), key)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        reason = reason.replace("Extra inputs are not permitted", "is not a setting")
        reason = reason.removeprefix("Input ").removeprefix("String ")
        inner_key = ".".join(map(str, error.errors()[0]["loc"][1:])) if key == "arms" else ""
        raise MidspanError(f"entry `{inner_key}` {reason}" if inner_key else reason) from error


def _closest(key: str, known: Iterable[str], cutoff: float) -> str:
    matches = difflib.get_close_matches(key[:100].lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else ""
