"""The open documents and notebooks, kept in step with the editor."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from lsprotocol import types

from midspan.core.languages import canonical_language, language_of
from midspan.core.privacy import holds_secrets
from midspan.lsp.document import Document, Encoding, without_surrogates
from midspan.lsp.place import WINDOW_CHARS, WINDOW_STEP_CHARS, Place

MAX_DOCUMENT_CHARS = 50_000_000
CELL_SEPARATOR = "\n\n"
URI = re.compile(r"(?:(?P<scheme>[^:/?#]+):)?(?://(?P<host>[^/?#]*))?(?P<path>[^?#]*)")
DRIVE = re.compile(r"/?([a-zA-Z]:([/\\].*)?)\Z", re.DOTALL)
FILE_DRIVE = re.compile(r"\Afile:///[A-Z]:")


def document_key(uri: str) -> str:
    """One spelling for URIs that differ only in escapes or in the drive letter's case."""
    return FILE_DRIVE.sub(lambda match: match[0].lower(), unquote(uri, errors="surrogateescape"))


def path_of(uri: str) -> PurePath:
    """The path in a URI of any scheme, since a diff view of `.env` is as secret as the file."""
    parts = URI.match(uri)
    assert parts is not None  # Every part of the pattern is optional.
    path = unquote(parts["path"], errors="surrogateescape")
    if drive := DRIVE.match(path):
        return PureWindowsPath(drive[1])
    if parts["scheme"] == "file" and parts["host"] not in (None, "", "localhost"):
        return PureWindowsPath(f"//{unquote(parts['host'])}{path}")
    return PurePosixPath(path)


@dataclass
class OpenFile:
    key: str
    path: PurePath
    """For a cell, the notebook's."""
    language: str
    is_secret: bool
    notebook: str = ""
    text: Document | None = None
    """None for a file that is secret or too large: its text is not kept."""
    indent: str = ""
    """One step, as the editor's latest request gave it."""
    visited_at: int | None = None
    """The offset of the latest edit, or of the cursor at the latest request or rest."""
    revision: int = 0


class Workspace:
    def __init__(self) -> None:
        self.encoding = Encoding.UTF16
        self.files: dict[str, OpenFile] = {}
        """By key, the most recently used last."""
        self.notebooks: dict[str, list[str]] = {}
        """By key, the keys of its cells in their order."""

    def get(self, uri: str) -> OpenFile | None:
        return self.files.get(document_key(uri))

    def touch(self, file: OpenFile) -> None:
        self.files[file.key] = self.files.pop(file.key)

    def open(self, item: types.TextDocumentItem, notebook_uri: str = "") -> OpenFile:
        key, path = document_key(item.uri), path_of(notebook_uri or item.uri)
        language = canonical_language(item.language_id) or language_of(path)
        is_secret = holds_secrets(path, language)
        file = self.files[key] = OpenFile(
            key, path, language, is_secret, document_key(notebook_uri)
        )
        self._set_text(file, item.text)
        self.touch(file)
        return file

    def edit(self, file: OpenFile, changes: Iterable[types.TextDocumentContentChangeEvent]) -> None:
        for change in changes:
            if isinstance(change, types.TextDocumentContentChangeWholeDocument):
                self._set_text(file, change.text)
            elif file.text is not None:
                start, end = _span(file.text, change.range)
                if len(file.text) - (end - start) + len(change.text) > MAX_DOCUMENT_CHARS:
                    file.text = None
                else:
                    file.text.replace(start, end, change.text)
                    file.visited_at = start
        file.revision += 1
        self.touch(file)

    def place(self, file: OpenFile, replaced: types.Range, typed: str = "") -> Place:
        """The cursor as it would stand with `typed` in place of the range `replaced`."""
        assert file.text is not None
        start, end = _span(file.text, replaced)
        typed, file.visited_at = without_surrogates(typed), start
        window_start = (start - WINDOW_CHARS) // WINDOW_STEP_CHARS * WINDOW_STEP_CHARS
        prefix = file.text.slice(window_start, start) + typed
        suffix = file.text.slice(end, end + WINDOW_CHARS)
        above, below = self._neighbour_cells(file)
        for cell in reversed(above):
            if len(prefix) < WINDOW_CHARS:
                prefix = cell.slice(len(cell) - WINDOW_CHARS, len(cell)) + CELL_SEPARATOR + prefix
        for cell in below:
            if len(suffix) < WINDOW_CHARS:
                suffix += CELL_SEPARATOR + cell.slice(0, WINDOW_CHARS)
        return Place(file.key, start + len(typed), prefix, suffix[:WINDOW_CHARS], file.language)

    def _neighbour_cells(self, file: OpenFile) -> tuple[list[Document], list[Document]]:
        """The notebook's cells in the same language, above and below this one."""
        keys = self.notebooks.get(file.notebook, [])
        if file.key not in keys:
            return [], []

        def texts(some_keys: list[str]) -> list[Document]:
            cells = filter(None, map(self.files.get, some_keys))
            return [cell.text for cell in cells if cell.text and cell.language == file.language]

        index = keys.index(file.key)
        return texts(keys[:index]), texts(keys[index + 1 :])

    def _set_text(self, file: OpenFile, text: str) -> None:
        is_kept = not file.is_secret and len(text) <= MAX_DOCUMENT_CHARS
        file.text = Document(text, self.encoding) if is_kept else None


def _span(text: Document, span: types.Range) -> tuple[int, int]:
    start = text.offset_at(span.start.line, span.start.character)
    end = start if span.end == span.start else text.offset_at(span.end.line, span.end.character)
    return min(start, end), max(start, end)
