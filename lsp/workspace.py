"""The open documents and notebooks, kept in step with the editor."""

import re
from collections.abc import Iterable, Sequence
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
    text: Document | None = None
    """None for a file that is secret or too large: its text is not kept."""
    notebook: str | None = None
    visited_at: int | None = None
    """The offset of the latest edit, or of the cursor at the latest request or rest."""
    revision: int = 0


class Workspace:
    def __init__(self) -> None:
        self.encoding = Encoding.UTF16
        self.files: dict[str, OpenFile] = {}
        """By key, the most recently used last."""
        self._cells: dict[str, list[str]] = {}

    def get(self, uri: str) -> OpenFile | None:
        return self.files.get(document_key(uri))

    def touch(self, file: OpenFile) -> None:
        self.files[file.key] = self.files.pop(file.key)

    def open(self, item: types.TextDocumentItem, notebook_uri: str | None = None) -> OpenFile:
        path = path_of(notebook_uri or item.uri)
        language = canonical_language(item.language_id) or language_of(path)
        file = OpenFile(document_key(item.uri), path, language, holds_secrets(path, language))
        file.notebook = document_key(notebook_uri) if notebook_uri else None
        self._set_text(file, item.text)
        self.files[file.key] = file
        self.touch(file)
        return file

    def close(self, uri: str) -> None:
        self.files.pop(document_key(uri), None)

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

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        self._cells[document_key(notebook.uri)] = _keys(notebook.cells)
        for item in params.cell_text_documents:
            self.open(item, notebook.uri)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, change = params.notebook_document.uri, params.change.cells
        cells = self._cells.get(document_key(uri))
        if cells is None or change is None:
            return
        if change.structure is not None:
            splice = change.structure.array
            cells[splice.start : splice.start + splice.delete_count] = _keys(splice.cells or ())
            # A cell whose language changes is closed and opened in one message.
            for closed in change.structure.did_close or ():
                self.close(closed.uri)
            for item in change.structure.did_open or ():
                self.open(item, uri)
        for content in change.text_content or ():
            if file := self.get(content.document.uri):
                self.edit(file, content.changes)

    def close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._cells.pop(document_key(params.notebook_document.uri), None)
        for cell in params.cell_text_documents:
            self.close(cell.uri)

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
        keys = self._cells.get(file.notebook or "", [])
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


def _keys(cells: Sequence[types.NotebookCell]) -> list[str]:
    return [document_key(cell.document) for cell in cells]
