import * as vscode from "vscode";
import { isServed, type Server } from "./server";

const REST_MS = 500;

export function reportFocus(server: Server): void {
  const document = vscode.window.activeTextEditor?.document;
  const served = document && isServed(document);
  const params = served ? { textDocument: { uri: document.uri.toString() } } : {};
  server.notify("textDocument/didFocus", params);
}

/** Tells the server where the user is, so that it is ready before the first keystroke. */
export function followCursor(server: Server): vscode.Disposable {
  let timer: NodeJS.Timeout | undefined;

  function reportRest(): void {
    const editor = vscode.window.activeTextEditor;
    if (editor && isServed(editor.document) && editor.selection.isEmpty) {
      const { line, character } = editor.selection.active;
      const textDocument = { uri: editor.document.uri.toString() };
      server.notify("midspan/cursorRested", { textDocument, position: { line, character } });
    }
  }

  return vscode.Disposable.from(
    vscode.window.onDidChangeActiveTextEditor(() => reportFocus(server)),
    vscode.window.onDidChangeTextEditorSelection(() => {
      clearTimeout(timer);
      timer = setTimeout(reportRest, REST_MS);
    }),
    { dispose: () => clearTimeout(timer) },
  );
}
