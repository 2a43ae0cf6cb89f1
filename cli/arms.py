"""From the `arena` and `arms` settings to a completer."""

from midspan.arena.arms import Arm
from midspan.arena.contest import Contest
from midspan.cli.engines import Factory
from midspan.core.completion import Completer, Progress
from midspan.core.errors import MidspanError
from midspan.core.schema import ENGINE_KEYS, ArmSettings, OwnServer, Settings

REMOTE_TIMEOUT_S = 3
REMOTE_MAX_TOKENS = 64
# An arm's time must be up before the server's own, or its time-out would pass for a cancellation.
SHARE_OF_TIMEOUT = 0.9


def with_arena(build_local: Factory) -> Factory:
    """`build_local`, or while the arena is on, a contest of arms."""

    def build(settings: Settings, progress: Progress) -> Completer:
        if settings.arena == "off":
            return build_local(settings, progress)
        arms, problems = [], []
        for name, arm in settings.arms.items():
            limit_s = SHARE_OF_TIMEOUT * settings.timeout_s
            timeout_s = min(arm.timeout_s or (REMOTE_TIMEOUT_S if arm.url else limit_s), limit_s)
            overrides = arm.model_dump(include=set(ENGINE_KEYS), exclude_none=True)
            try:
                completer = (
                    _build_remote(arm, timeout_s, settings.unload_after_s)
                    if arm.url
                    else build_local(settings.model_copy(update=overrides), progress)
                )
            except MidspanError as error:
                problems.append(f"The arm {name} is left out: {error}")
            else:
                arms.append(Arm(name, completer, timeout_s, rewrites=not arm.url))
        if not arms:
            raise MidspanError(". ".join(problems))
        return Contest(settings.arena, arms, absent=". ".join(problems))

    return build


def _build_remote(arm: ArmSettings, timeout_s: float, keep_alive_s: float) -> Completer:
    # These are slow to import, and the language server must answer `initialize` at once.
    from midspan.cli.own_engine import OwnEngine
    from midspan.serve.access import key_in
    from midspan.serve.upstream import Upstream

    key = key_in(arm.key_env) if arm.key_env else ""
    if arm.key_env and not key:
        raise MidspanError(f"the environment variable {arm.key_env} is not set")
    server = OwnServer(arm.api or "openai", arm.url or "", arm.model or "")
    upstream = Upstream(server, key, timeout_s, keep_alive_s)
    return OwnEngine(upstream, arm.max_tokens or REMOTE_MAX_TOKENS)
