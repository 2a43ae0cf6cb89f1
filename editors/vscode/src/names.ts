import * as vscode from "vscode";
import { isServed, type Server } from "./server";

const MOST_NAMES = 500;
/** Text after which a member, an imported name or an argument starts. */
const OPENS_NAME = /([\w)\]>?!](\.|::|->)|\w\(|\bimport [\w {,]*[ {]|\bimport )$/;
const { Text, Snippet, Keyword } = vscode.CompletionItemKind;

async function namesAt(uri: vscode.Uri, position: vscode.Position): Promise<string[]> {
  const list = await vscode.commands.executeCommand<vscode.CompletionList | undefined>(
    "vscode.executeCompletionItemProvider",
    uri,
    position,
  );
  // VS Code's own list of the file's words has the kind Text.
  return (list?.items ?? [])
    .filter(({ kind }) => kind !== Text && kind !== Snippet && kind !== Keyword)
    .slice(0, MOST_NAMES)
    .map(({ label }) => (typeof label === "string" ? label : label.label));
}

async function signatureAt(uri: vscode.Uri, position: vscode.Position): Promise<string> {
  const help = await vscode.commands.executeCommand<vscode.SignatureHelp | undefined>(
    "vscode.executeSignatureHelpProvider",
    uri,
    position,
  );
  return help?.signatures[help.activeSignature]?.label ?? "";
}

/** Passes on what other language servers know of the name at the cursor. No key waits for it. */
export function passOnNames(server: Server, isWanted: () => boolean): vscode.Disposable {
  let lastAsked = "";

  return vscode.window.onDidChangeTextEditorSelection(async ({ textEditor }) => {
    const { document, selection } = textEditor;
    const { line, character } = selection.active;
    const head = document.lineAt(line).text.slice(0, character);
    const before = head.replace(/(?<!\w)\w+$/, "");
    const place = `${document.uri} ${line} ${before}`;
    const isNew = place !== lastAsked && OPENS_NAME.test(before.slice(-200));
    if (!isNew || !document.isDirty || !isServed(document) || !isWanted()) {
      return;
    }
    lastAsked = place;
    const start = new vscode.Position(line, before.length);
    const found = before.endsWith("(")
      ? { signature: await signatureAt(document.uri, start) }
      : { names: await namesAt(document.uri, start) };
    const textDocument = { uri: document.uri.toString() };
    server.notify("midspan/namesOffered", { textDocument, line, before, ...found });
  });
}
