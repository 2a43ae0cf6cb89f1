import { posix } from "node:path";
import * as vscode from "vscode";
import { oneLine } from "./pair";

export interface Edit {
  id: string;
  uri: vscode.Uri;
  /** None for a file that is not open, which is only pointed to. */
  document: vscode.TextDocument | undefined;
  version: number | null;
  whole: vscode.TextEdit;
  /** The word diff. */
  parts: vscode.TextEdit[];
  start: vscode.Position;
}

function whereabouts(
  { uri, document, start }: Edit,
  editor: vscode.TextEditor,
): string | undefined {
  if (document !== editor.document) {
    return `in ${posix.basename(uri.path)}:${start.line + 1}`;
  }
  const isInSight = editor.visibleRanges.some((range) => range.contains(start));
  const arrow = start.isBefore(editor.selection.active) ? "↑" : "↓";
  return isInSight ? undefined : `${arrow} line ${start.line + 1}`;
}

/** A decoration has one line, so further ones follow it without their indentation. */
function after(range: vscode.Range, text: string): vscode.DecorationOptions {
  return {
    range,
    renderOptions: { after: { contentText: oneLine(text.replaceAll(/\n[ \t]+/g, "\n")) } },
  };
}

/** Draws a next edit in place, as a word diff, and points to one that is out of sight. */
export class EditView implements vscode.Disposable {
  private readonly removed = vscode.window.createTextEditorDecorationType({
    backgroundColor: new vscode.ThemeColor("diffEditor.removedTextBackground"),
    textDecoration: "line-through",
  });
  private readonly added = vscode.window.createTextEditorDecorationType({
    after: {
      color: new vscode.ThemeColor("editor.foreground"),
      backgroundColor: new vscode.ThemeColor("diffEditor.insertedTextBackground"),
      textDecoration: "none; white-space: pre",
    },
  });
  private readonly hint = vscode.window.createTextEditorDecorationType({
    after: { color: new vscode.ThemeColor("editorGhostText.foreground"), margin: "0 0 0 2em" },
  });
  private isDrawn = false;

  /** Without an edit, it erases the last. */
  show(edit: Edit | undefined, active: vscode.TextEditor | undefined): void {
    if (!edit && !this.isDrawn) {
      return;
    }
    this.isDrawn = edit !== undefined;
    for (const editor of vscode.window.visibleTextEditors) {
      const parts = edit?.document === editor.document ? edit.parts : [];
      const additions = parts.filter(({ newText }) => newText);
      editor.setDecorations(
        this.removed,
        parts.map(({ range }) => range),
      );
      editor.setDecorations(
        this.added,
        additions.map(({ range, newText }) => after(range.with(range.end), newText)),
      );
      editor.setDecorations(
        this.hint,
        edit && editor === active ? [this.hintFor(edit, editor)] : [],
      );
    }
  }

  dispose(): void {
    vscode.Disposable.from(this.removed, this.added, this.hint).dispose();
  }

  private hintFor(edit: Edit, editor: vscode.TextEditor): vscode.DecorationOptions {
    const place = whereabouts(edit, editor);
    const { end } = editor.document.lineAt(place ? editor.selection.active : edit.start).range;
    return after(new vscode.Range(end, end), place ? `Tab: next edit ${place}` : "Tab");
  }
}
