"""The editor's notifications about documents, notebooks, folders and the cursor."""

from lsprotocol import types

from midspan.lsp.engine_queue import Priority
from midspan.lsp.rpc import Json, dig
from midspan.lsp.session import Session
from midspan.lsp.workspace import OpenFile, document_key, path_of


class Sync:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._workspace = session.workspace

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        file = self._workspace.open(params.text_document)
        self._session.edits.opened(params.text_document)
        self._opened(file)

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if file := self._workspace.get(params.text_document.uri):
            self._session.edits.edit(file, params.text_document.version, params.content_changes)
            self._changed({file.key})

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._workspace.close(params.text_document.uri)
        self._closed(document_key(params.text_document.uri))

    def lost_text(self, uri: str) -> None:
        """The message that opened or changed this document was too large to read."""
        empty = types.TextDocumentItem(uri=uri, language_id="", version=0, text="")
        file = self._workspace.get(uri) or self._workspace.open(empty)
        file.text = None
        self._opened(file)

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._workspace.open_notebook(params)
        for item in params.cell_text_documents:
            self._session.edits.opened(item)
        for key in self._cells(params.notebook_document.uri):
            self._opened(self._workspace.files[key])

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        before = self._cells(params.notebook_document.uri)
        cells = params.change.cells or types.NotebookDocumentCellChanges()
        typed, cells.text_content = cells.text_content or (), None
        self._workspace.change_notebook(params)
        for item in (cells.structure.did_open if cells.structure else None) or ():
            self._session.edits.opened(item)
        for content in typed:
            if file := self._workspace.get(content.document.uri):
                self._session.edits.edit(file, content.document.version, content.changes)
        self._changed(before)
        for key in before - self._workspace.files.keys():
            self._closed(key)

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        for key in self._cells(params.notebook_document.uri):
            self._closed(key)
        self._workspace.close_notebook(params)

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

    def _opened(self, file: OpenFile) -> None:
        self._session.configuration.privacy.take_editor_language(file.path, file.language)
        self._session.suggester.forget(file.key)
        settings, off_reason = self._session.focus(file)
        if not off_reason and settings.auto_trigger:
            self._session.worker.load()

    def _changed(self, documents: set[str]) -> None:
        self._session.worker.queue.stop(Priority.NEXT_EDIT)
        self._session.suggester.text_changed(documents)

    def _closed(self, key: str) -> None:
        self._session.formatting_options.pop(key, None)
        self._session.suggester.forget(key)
        self._session.gatherer.closed(key)
        self._session.edits.closed(key)

    def _cells(self, notebook_uri: str) -> set[str]:
        notebook = document_key(notebook_uri)
        return {key for key, file in self._workspace.files.items() if file.notebook == notebook}
