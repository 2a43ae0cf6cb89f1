"""What an engine is asked to be."""

from dataclasses import dataclass, field

from midspan.core.completion import Trigger
from midspan.engine.loading.download import Consent
from midspan.engine.loading.presets import AUTOMATIC


@dataclass(frozen=True)
class Options:
    """The first seven are the settings of those names."""

    model: str = AUTOMATIC
    adapter: str = "auto"
    device: str = "auto"
    threads: int = 0
    cache: bool = True
    verify: str = "auto"
    temperature: float = 0.0
    follows_on: bool = True
    """Whether a prompt may begin where an earlier one did. Answers then depend on their order."""
    agrees_to: Consent = field(default=lambda question: True)
    """Is asked before a large download."""
    serves: Trigger | None = Trigger.AUTOMATIC
    """The kind of request that `auto` picks a model for. With None, each kind may get its own."""
    waits_for_larger_model: bool = True
    """Whether an invoked request then waits while its model loads."""
    has_many_users: bool = False
    """Whether the KV cache on a CPU should hold the files of many clients."""
    must_pass: bool = False
    """Whether a model that fails the easy holes is refused, and not just reported. So is
    one that would have to leave the card."""
