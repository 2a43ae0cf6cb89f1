"""The editor's notifications about documents, notebooks, folders and the cursor."""

from collections.abc import Sequence

from lsprotocol import types

from midspan.lsp.engine_queue import Priority
from midspan.lsp.rpc import Json, dig
from midspan.lsp.session import Session
from midspan.lsp.workspace import OpenFile, document_key, path_of


class Sync:
    def __init__(self, session: Session) -> None:
        self._session, self._workspace = session, session.workspace

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._open(params.text_document)

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if file := self._workspace.get(params.text_document.uri):
            self._session.edits.edit(file, params.text_document.version, params.content_changes)
            self._changed({file.key})

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._close(params.text_document.uri)

    def lost_text(self, uri: str) -> None:
        """The message that opened or changed this document was too large to read."""
        empty = types.TextDocumentItem(uri=uri, language_id="", version=0, text="")
        file = self._workspace.get(uri) or self._workspace.open(empty)
        file.text = None
        self._start_afresh(file)

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        self._workspace.notebooks[document_key(notebook.uri)] = _keys(notebook.cells)
        for item in params.cell_text_documents:
            self._open(item, notebook.uri)

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, change = params.notebook_document.uri, params.change.cells
        cells = self._workspace.notebooks.get(document_key(uri))
        if cells is None or change is None:
            return
        if change.structure is not None:
            splice = change.structure.array
            cells[splice.start : splice.start + splice.delete_count] = _keys(splice.cells or ())
            # A cell whose language changes is closed and opened in one message.
            for closed in change.structure.did_close or ():
                self._close(closed.uri)
            for item in change.structure.did_open or ():
                self._open(item, uri)
        for content in change.text_content or ():
            if file := self._workspace.get(content.document.uri):
                self._session.edits.edit(file, content.document.version, content.changes)
        self._changed(set(cells))

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._workspace.notebooks.pop(document_key(params.notebook_document.uri), None)
        for cell in params.cell_text_documents:
            self._close(cell.uri)

    def did_change_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        configuration = self._session.configuration
        removed = [path_of(folder.uri) for folder in params.event.removed]
        kept = [root for root in configuration.roots if root not in removed]
        configuration.set_roots(kept + [path_of(folder.uri) for folder in params.event.added])
        self._session.refresh()

    def did_focus(self, params: Json) -> None:
        uri = dig(params, "textDocument", "uri")
        self._session.focus(self._workspace.get(uri) if isinstance(uri, str) else None)

    def cursor_rested(self, params: Json) -> None:
        match params:
            case {
                "textDocument": {"uri": str(uri)},
                "position": {"line": int(line), "character": int(column)},
            } if min(line, column) >= 0:
                file, at = self._workspace.get(uri), types.Position(line=line, character=column)
                settings, off_reason = self._session.focus(file)
                if file is not None and not off_reason and settings.auto_trigger:
                    place = self._session.place(file, types.Range(start=at, end=at), "", settings)
                    self._session.suggester.cursor_rested(place, settings)

    def _open(self, item: types.TextDocumentItem, notebook_uri: str = "") -> None:
        file = self._workspace.open(item, notebook_uri)
        self._session.edits.opened(item)
        self._start_afresh(file)

    def _start_afresh(self, file: OpenFile) -> None:
        self._session.configuration.privacy.take_editor_language(file.path, file.language)
        self._session.suggester.forget(file.key)
        settings, off_reason = self._session.focus(file)
        if not off_reason and settings.auto_trigger:
            self._session.worker.load()

    def _changed(self, documents: set[str]) -> None:
        self._session.worker.queue.stop(Priority.NEXT_EDIT)
        self._session.suggester.text_changed(documents)

    def _close(self, uri: str) -> None:
        self._workspace.files.pop(key := document_key(uri), None)
        self._session.suggester.forget(key)
        self._session.gatherer.closed(key)
        self._session.edits.closed(key)


def _keys(cells: Sequence[types.NotebookCell]) -> list[str]:
    return [document_key(cell.document) for cell in cells]
