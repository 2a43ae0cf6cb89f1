"""An index for a command, which has no idle time: built while it waits, and gone when it ends."""

from dataclasses import replace
from pathlib import Path

from midspan.core.completion import Request
from midspan.core.privacy import Privacy
from midspan.core.project.context import context_for
from midspan.core.project.cursor import Cursor
from midspan.core.project.index import Index
from midspan.core.project.indexer import Indexer, Limits, is_project
from midspan.core.project.search import Search
from midspan.core.project.store import Store
from midspan.core.schema import Settings


def index_now(root: Path | None, settings: Settings, limits: Limits, near: str = "") -> Search:
    store, privacy = Store(), Privacy(filter(None, [root]))
    if root and is_project(root):
        for _ in Indexer(store, root, privacy, limits).sweep(near):
            pass
    index = Index(store, privacy, root)
    index.settings = settings
    return Search(index)


def with_hints(search: Search, path: Path, request: Request, has_context: bool) -> Request:
    """The request as an editor would make it. With `has_context`, it has the idle-time context."""
    cursor = Cursor.at(str(path), request.language, request.prefix, request.suffix)
    hints = search.hints(cursor)
    if has_context:
        hints = replace(hints, context=tuple(context_for(search, cursor)))
    return replace(request, hints=hints)
