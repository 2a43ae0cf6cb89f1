"""The builder that Ray Serve is given: `serve run midspan.cli.cluster:build replicas=4`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from midspan.cli.completers import build_service
from midspan.cli.serve import server_options
from midspan.core.errors import MidspanError
from midspan.core.schema import Settings
from midspan.core.settings import load_settings
from midspan.serve.access import key_in
from midspan.serve.cluster import application
from midspan.serve.limits import validated
from midspan.serve.server import Options


class Shape(BaseModel):
    replicas: Annotated[int, Field(ge=1)] = 1
    gpus_per_replica: Annotated[float, Field(ge=0, le=1)] = 1
    fronts: Annotated[int, Field(ge=1)] = 1


def build(args: Mapping[str, Any]) -> Any:
    """`args` are those of `Shape`, and any settings. Nobody watches a cluster's standard error,
    so a wrong one stops the deployment."""
    shape = validated(Shape.model_validate, args)
    flags = {key: value for key, value in args.items() if key not in Shape.model_fields}
    settings, problems = load_settings(flags=flags)
    if problems:
        raise MidspanError("; ".join(each.removesuffix("; it is ignored") for each in problems))
    return application(
        partial(build_service, settings), partial(_options_here, settings), **shape.model_dump()
    )


def _options_here(settings: Settings) -> Options:
    return server_options(settings, key_in())
