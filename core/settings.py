"""Settings, layered. Later wins: defaults, the user's file, the workspace's, `MIDSPAN_*`, the
editor's settings, flags. A wrong value is named and skipped, so the one beneath it stays.
"""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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
    layers = _Layers()
    layers.add_file(user_config_path(), trusted=True)
    if workspace is not None:
        layers.add_file(workspace / WORKSPACE_FILE, trusted=False)
    layers.add_environment(os.environ)
    layers.add("editor settings", lsp or {})
    layers.add("command line", flags or {})
    if layers.values.get("arena", "off") != "off" and len(layers.values.get("arms", ())) < 2:
        layers.problems.append("`arena` needs two `arms` or more, so it is off")
        del layers.values["arena"]
    settings = Settings(**layers.values, languages=layers.languages)
    if workspace and settings.is_remote and not settings.send_project:
        # A workspace file comes with someone else's repository, and may not widen what is sent.
        settings = _with_context_tokens_within(settings, load_settings(None, lsp, flags)[0])
    return settings, layers.problems


def _with_context_tokens_within(settings: Settings, own: Settings) -> Settings:
    def least(name: str) -> dict[str, int]:
        budgets = (each.for_language(name).context_tokens for each in (settings, own))
        return {"context_tokens": min(budgets)}

    languages = {
        name: one.model_copy(update=least(name)) for name, one in settings.languages.items()
    }
    return settings.model_copy(update={**least(""), "languages": languages})


@dataclass
class _Layers:
    values: dict[str, Any] = field(default_factory=dict)
    languages: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def add_file(self, path: Path, trusted: bool) -> None:
        try:
            table = read_toml(path)
        except MidspanError as error:
            self.problems.append(f"{error}; {PRIVATE_MEANWHILE}")
        else:
            if str(table.pop("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
                self.problems.append(
                    f"{path}: this midspan knows only `version = {FORMAT_VERSION}`, "
                    "and reads the file as that"
                )
            self.add(str(path), table, trusted)

    def add_environment(self, environment: Mapping[str, str]) -> None:
        for name, text in environment.items():
            key = name.removeprefix(VARIABLE_PREFIX).lower()
            # Other variables share the prefix, so only a near miss counts as a mistake.
            is_setting = name.startswith(VARIABLE_PREFIX) and _closest(
                key, Settings.model_fields, cutoff=0.85
            )
            if is_setting and text.strip():
                value = [part.strip() for part in text.split(",")] if key == "exclude" else text
                self.add(name, {key: value})

    def add(self, source: str, table: Mapping[str, Any], trusted: bool = True) -> None:
        for key, value in table.items():
            if key == "languages":
                self._add_languages(source, value, trusted)
            elif key == "arms" and (isinstance(value, Mapping) or value == []):
                for name, arm in dict(value).items():
                    arms = {**self.values.get(key, {}), name: arm}
                    self.values |= self._check(source, Settings, {key: arms}, trusted)
            elif key == "exclude":
                self._add_exclusions(source, value)
            else:
                self.values |= self._check(source, Settings, {key: value}, trusted)

    def _add_exclusions(self, source: str, given: object) -> None:
        """They are read as `Privacy` reads them, so that a problem says what really happens."""
        try:
            patterns = exclusions.in_settings(source, {"exclude": given})
        except MidspanError as error:
            self.problems.append(f"{error}; {PRIVATE_MEANWHILE}")
        else:
            self.values["exclude"] = (*self.values.get("exclude", ()), *patterns)

    def _add_languages(self, source: str, tables: object, trusted: bool) -> None:
        # Lua cannot tell an empty table from an empty list.
        if tables in (None, []):
            return
        if not isinstance(tables, Mapping):
            self.problems.append(f"{source}: `languages` should be a table; it is ignored")
            return
        for name, table in tables.items():
            if isinstance(table, bool):
                table = {"enabled": table}  # noqa: PLW2901
            if isinstance(table, Mapping):
                checked = self._check(
                    source, LanguageSettings, table, trusted, f"languages.{name}."
                )
                self.languages.setdefault(canonical_language(name), {}).update(checked)
            elif table not in (None, []):
                self.problems.append(
                    f"{source}: `languages.{name}` should be a table; it is ignored"
                )

    def _check(
        self,
        source: str,
        schema: type[BaseModel],
        table: Mapping[str, Any],
        trusted: bool,
        key_prefix: str = "",
    ) -> dict[str, Any]:
        """The valid entries of `table`. The others become problems."""
        valid = {}
        for key, value in table.items():
            if value is None:
                continue
            try:
                checked = _validate(schema, key, value, trusted)
            except MidspanError as error:
                self.problems.append(f"{source}: `{key_prefix}{key}` {error}; it is ignored")
                continue
            # A workspace saying `enabled = true` must not undo the user's `false`.
            if trusted or not (key in WORKSPACE_OFF_ONLY_KEYS and checked):
                valid[key] = checked
        return valid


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
