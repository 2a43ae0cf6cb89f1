"""From settings to a completer: a model in this process, a server, or a contest of arms.

Each imports what it needs when it is built, since the language server must start at once.
"""

import hashlib
import importlib.metadata
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from midspan.cli.flags import engine_flags, engine_settings, warn
from midspan.cli.progress import terminal_progress
from midspan.core.auditions import read_record
from midspan.core.completion import Completer, Progress, Trigger
from midspan.core.errors import MidspanError
from midspan.core.schema import ENGINE_KEYS, ArmSettings, OwnServer, Settings, own_server
from midspan.core.service import Remote, Service

if TYPE_CHECKING:
    from midspan.engine.driver import Engine
    from midspan.engine.loading.options import Options

# -P keeps the working folder off the import path.
MIDSPAN = (sys.executable, "-P", "-c", "from midspan.cli.main import main; main()")
SERVER_ARM_TIMEOUT_S = 3
SERVER_ARM_TOKENS = 64
SHARE_OF_TIMEOUT = 0.9
"""An arm's time must be up before the server's, or its time-out would pass for a cancellation."""


def build_for_editor(settings: Settings, progress: Progress) -> Completer:
    if settings.arena != "off":
        return build_contest(settings, progress, build_local)
    return (build_local if settings.engine == "in-process" else connect)(settings, progress)


def options_of(settings: Settings, **changes: Any) -> "Options":
    """A command's, unless changed: it asks before a large download, and no answer sways another."""
    from midspan.engine.loading.options import Options

    defaults: dict[str, Any] = {"follows_on": False, "agrees_to": ask_in_terminal}
    return Options(**engine_settings(settings) | defaults | changes)


def ask_in_terminal(question: str) -> bool:
    return sys.stdin.isatty() and click.confirm(f"\n{question}", err=True)


def load_with_progress(settings: Settings, serves: Trigger = Trigger.AUTOMATIC) -> "Engine":
    with terminal_progress() as progress:
        return _load_and_warn(options_of(settings, serves=serves), progress)


def build_local(settings: Settings, progress: Progress) -> "Engine":
    """For an editor, which gets the default model if the one that is set does not fit."""
    from midspan.engine.loading.automatic_model import load_engine, load_stand_in
    from midspan.engine.loading.download import TooLargeError

    in_editor = {"follows_on": True, "serves": None, "waits_for_larger_model": False}
    options = options_of(settings, **in_editor, agrees_to=lambda question: False)
    try:
        return load_engine(options, progress)
    except TooLargeError as error:
        return load_stand_in(options, settings.model, str(error), progress)


def build_service(
    settings: Settings, progress: Progress, batches: bool = True, in_editor: bool = False
) -> Service:
    """For a server. Only one that an editor started may put the default in a model's place."""
    from midspan.engine.batching.service import BatchingService

    if in_editor:
        return BatchingService(build_local(settings, progress), batches)
    engine = _load_and_warn(options_of(settings, follows_on=True, has_many_users=True), progress)
    mention_better_model(settings)
    return BatchingService(engine, batches)


def mention_better_model(settings: Settings) -> None:
    """It prints only to a terminal, and only until the user has taken the model or said no."""
    from midspan.engine.training.preparation import advice

    is_undecided = settings.model == "auto" and read_record().agreed_mb is None
    if is_undecided and sys.stderr.isatty() and (better := advice(options_of(settings))):
        warn(better)


def _load_and_warn(options: "Options", progress: Progress) -> "Engine":
    from midspan.engine.loading.automatic_model import load_engine

    engine = load_engine(options, progress)
    for problem in engine.problems:
        warn(problem)
    return engine


def connect(settings: Settings, progress: Progress) -> Remote:
    """Connects to the server that the `engine` setting names, or else to the shared engine."""
    from midspan.core.credentials import scanner
    from midspan.serve.access import key_in
    from midspan.serve.client import Address, RemoteEngine
    from midspan.serve.shared import SharedEngine

    if server := own_server(settings.engine):
        from midspan.cli.own_engine import OwnEngine
        from midspan.serve.upstream import Upstream

        upstream = Upstream(server, key_in(), settings.timeout_s, settings.unload_after_s)
        upstream.start(settings.model, progress)
        return OwnEngine(upstream)
    if settings.engine_host:
        scanner()  # Its rules are slow to load, and no key should wait for them.
        return RemoteEngine(Address(settings.engine, key_in()), progress)
    flags = engine_flags(settings)
    # The host counts, because several machines may mount one home folder.
    identity = ascii([importlib.metadata.version("midspan"), socket.gethostname(), flags])
    identity += ascii(read_record().serving)  # An engine keeps the model that it started with.
    name = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return SharedEngine(name).connect([*MIDSPAN, "serve", f"--shared={name}", *flags], progress)


def build_contest(
    settings: Settings, progress: Progress, build_arm: Callable[[Settings, Progress], Completer]
) -> Completer:
    from midspan.arena.contest import Arm, Contest

    assert settings.arena != "off"
    arms, problems, limit_s = [], [], SHARE_OF_TIMEOUT * settings.timeout_s
    for name, arm in settings.arms.items():
        timeout_s = min(arm.timeout_s or (SERVER_ARM_TIMEOUT_S if arm.url else limit_s), limit_s)
        overrides = arm.model_dump(include=set(ENGINE_KEYS), exclude_none=True)
        try:
            if arm.url:
                completer = build_server_arm(arm, timeout_s, settings.unload_after_s)
            else:
                completer = build_arm(settings.model_copy(update=overrides), progress)
            arms.append(Arm(name, completer, timeout_s, rewrites=not arm.url))
        except MidspanError as error:
            problems.append(f"The arm {name} is left out: {error}")
    if not arms:
        raise MidspanError(". ".join(problems))
    return Contest(settings.arena, arms, absent=". ".join(problems))


def build_server_arm(arm: ArmSettings, timeout_s: float, keep_alive_s: float) -> Completer:
    from midspan.cli.own_engine import OwnEngine
    from midspan.serve.access import key_in
    from midspan.serve.upstream import Upstream

    key = key_in(arm.key_env) if arm.key_env else ""
    if arm.key_env and not key:
        raise MidspanError(f"the environment variable {arm.key_env} is not set")
    server = OwnServer(arm.api or "openai", arm.url or "", arm.model or "")
    upstream = Upstream(server, key, timeout_s, keep_alive_s)
    return OwnEngine(upstream, arm.max_tokens or SERVER_ARM_TOKENS)
