"""The old name of `backend_config`, until its last users have moved."""

from midspan.engine.loading.backend_config import BackendConfig as Route

__all__ = ["Route"]
