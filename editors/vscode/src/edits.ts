import * as vscode from "vscode";
import { type Edit, EditView } from "./editView";
import { isServed, type Server } from "./server";

const TYPING_PAUSE_MS = 30;
const INVOKED = 1;
const AUTOMATIC = 2;
const MOST_DIAGNOSTICS = 50;

type Point = { line: number; character: number };
type Splice = { range: { start: Point; end: Point }; text: string };
type Answer = Splice & {
  id: string;
  parts: Splice[];
  textDocument: { uri: string; version: number | null };
};

function fromTheWire({ range: { start, end }, text }: Splice): vscode.TextEdit {
  const range = new vscode.Range(start.line, start.character, end.line, end.character);
  return new vscode.TextEdit(range, text);
}

function placeOf({ document, selection: { active } }: vscode.TextEditor): string {
  return [document.uri, document.version, active.line, active.character].join(" ");
}

function isFresh({ document, version }: Edit): boolean {
  return document === undefined || document.version === version;
}

/** The life of a next edit: asked for after a change, shown, jumped to, then made or dismissed. */
export class Edits implements vscode.Disposable {
  private offer: Edit | undefined;
  private timer: NodeJS.Timeout | undefined;
  private requests = 0;
  private holdsKey = false;
  /** Where the last press of the key left the cursor. */
  private walkedTo = "";
  /** While a press is being carried out, and until the edit after it has come. */
  private step: Promise<void> | undefined;
  private readonly view = new EditView();
  private readonly subscriptions = vscode.Disposable.from(
    this.view,
    vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
      if (contentChanges.length > 0 && isServed(document)) {
        this.update();
      }
    }),
    vscode.window.onDidChangeActiveTextEditor(() => this.update()),
    vscode.window.onDidChangeTextEditorSelection(() => this.redraw()),
    vscode.window.onDidChangeTextEditorVisibleRanges(() => this.redraw()),
  );

  constructor(
    private readonly server: Server,
    private readonly hasGhostText: (editor: vscode.TextEditor) => boolean,
  ) {}

  /** Ghost text stays away meanwhile, or it would take the next press of the key. */
  get isWalking(): boolean {
    const editor = vscode.window.activeTextEditor;
    return this.step !== undefined || (editor !== undefined && placeOf(editor) === this.walkedTo);
  }

  /** Follows a change of text or of editor. */
  update(): void {
    if (!this.step) {
      this.clear();
      this.timer = setTimeout(() => this.ask(AUTOMATIC), TYPING_PAUSE_MS);
    }
  }

  trigger(): Promise<void> {
    return this.ask(INVOKED);
  }

  /** Jumps to the edit or, on its line, makes it. */
  async go(): Promise<void> {
    const seen = this.offer;
    while (this.step) {
      await this.step;
    }
    const [offer, editor] = [this.offer, vscode.window.activeTextEditor];
    if (!offer || !editor || !isFresh(offer)) {
      return;
    }
    void vscode.commands.executeCommand("hideSuggestWidget");
    // An edit that has not been seen is never made, so an early press only goes there.
    const mayMake = offer === seen && this.isAt(offer, editor);
    this.step = (mayMake ? this.make(offer, editor) : this.jump(offer)).finally(() => {
      this.step = undefined;
      this.redraw();
    });
    await this.step;
  }

  dismiss(): void {
    if (this.offer) {
      this.server.notify("midspan/editDismissed", { id: this.offer.id });
    }
    this.walkedTo = "";
    this.clear();
  }

  dispose(): void {
    clearTimeout(this.timer);
    this.subscriptions.dispose();
  }

  private isAt({ document, start, parts }: Edit, editor: vscode.TextEditor): boolean {
    const [{ line }, { end }] = [editor.selection.active, parts.at(-1)?.range ?? { end: start }];
    return document === editor.document && start.line <= line && line <= end.line;
  }

  private async jump({ uri, document, start, whole }: Edit): Promise<void> {
    const editor = await vscode.window.showTextDocument(
      document ?? (await vscode.workspace.openTextDocument(uri)),
    );
    this.moveTo(editor, start);
    // An empty edit only leads to a place where the user has something to type.
    if (whole.range.isEmpty && !whole.newText) {
      this.dismiss();
    } else if (!document) {
      // The offer was for the text on disk. The one to make is for the editor's.
      await this.ask(AUTOMATIC);
    }
  }

  private async make({ whole, parts, start }: Edit, editor: vscode.TextEditor): Promise<void> {
    this.clear();
    // VS Code refuses the edit if a key was typed meanwhile.
    if (await editor.edit((edit) => edit.replace(whole.range, whole.newText))) {
      const [added = ""] = parts[0]?.newText.split("\n") ?? [];
      this.moveTo(editor, editor.document.validatePosition(start.translate(0, added.length)));
    }
    let version: number;
    do {
      version = editor.document.version;
      await this.ask(AUTOMATIC);
    } while (version !== editor.document.version);
  }

  private moveTo(editor: vscode.TextEditor, position: vscode.Position): void {
    editor.selection = new vscode.Selection(position, position);
    editor.revealRange(editor.selection, vscode.TextEditorRevealType.InCenterIfOutsideViewport);
    this.walkedTo = placeOf(editor);
  }

  private clear(): void {
    clearTimeout(this.timer);
    this.requests++;
    this.offer = undefined;
    this.redraw();
  }

  private async ask(triggerKind: number): Promise<void> {
    this.clear();
    const [editor, request] = [vscode.window.activeTextEditor, this.requests];
    if (!editor || !isServed(editor.document)) {
      return;
    }
    const { uri, version } = editor.document;
    const { line, character } = editor.selection.active;
    const diagnostics = vscode.languages
      .getDiagnostics(uri)
      .filter(({ severity }) => severity === vscode.DiagnosticSeverity.Error)
      .slice(0, MOST_DIAGNOSTICS)
      .map(({ range }) => ({ range: { start: range.start, end: range.end } }));
    const answer = await this.server
      .request<{ edits: Answer[] }>("textDocument/copilotInlineEdit", {
        textDocument: { uri: uri.toString(), version },
        position: { line, character },
        context: { triggerKind, diagnostics },
      })
      .then(
        ({ edits }) => edits[0],
        () => undefined,
      );
    const isClosed = answer?.textDocument.version === null;
    const document = vscode.workspace.textDocuments.find(
      (one) => !isClosed && one.uri.toString() === answer?.textDocument.uri,
    );
    if (answer && (document || isClosed) && request === this.requests) {
      const [whole, parts] = [fromTheWire(answer), answer.parts.map(fromTheWire)];
      const start = (parts[0] ?? whole).range.start;
      this.offer = {
        id: answer.id,
        uri: vscode.Uri.parse(answer.textDocument.uri),
        document,
        version: answer.textDocument.version,
        whole,
        parts,
        start,
      };
      this.redraw();
    }
  }

  /** An edit is drawn only while Tab is its key. Ghost text and indenting go first. */
  redraw(): void {
    const [offer, editor] = [this.offer, vscode.window.activeTextEditor];
    let shows = false;
    if (offer && editor && isFresh(offer) && isServed(editor.document)) {
      const { active, isEmpty } = editor.selection;
      const isIndenting = !editor.document.lineAt(active).text.slice(0, active.character).trim();
      const isKeyTaken = !this.isWalking && (isIndenting || this.hasGhostText(editor));
      shows = isEmpty && editor.selections.length === 1 && !isKeyTaken;
    }
    this.view.show(shows ? offer : undefined, editor);
    const holdsKey = shows || this.step !== undefined;
    if (holdsKey !== this.holdsKey) {
      this.holdsKey = holdsKey;
      void vscode.commands.executeCommand("setContext", "midspan.editVisible", holdsKey);
    }
  }
}
