import * as vscode from "vscode";
import type { Middleware } from "vscode-languageclient/node";
import { isPair, type Pair } from "./pair";
import type { StatusBar } from "./status";

type Notify = (method: string, params: object) => void;

/** The last answer. VS Code draws it; this copy serves partial accepts and their events. */
interface Offer {
  document: vscode.TextDocument;
  position: vscode.Position;
  items: vscode.InlineCompletionItem[];
}

const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });

/** The first word, where VS Code's rule, which needs spaces or ASCII marks, would overshoot. */
function firstNonAsciiWord(text: string): string | undefined {
  const [, space = "", run = ""] = /^([ \t]*)(\S*)/.exec(text) ?? [];
  return /^\w*\P{ASCII}/u.test(run) ? space + WORDS.segment(run).containing(0)?.segment : undefined;
}

function placeKey(document: vscode.TextDocument, position: vscode.Position): string {
  return `${document.uri} ${document.version} ${document.offsetAt(position)}`;
}

function onTheWire({ insertText, range, command }: vscode.InlineCompletionItem): object {
  return { insertText, range: range && { start: range.start, end: range.end }, command };
}

/** Tells the server how to indent in a file that has no indented line yet. */
export const withIndentation: NonNullable<Middleware["sendRequest"]> = (
  type,
  params,
  token,
  next,
) => {
  const method = typeof type === "string" ? type : type.method;
  const options = vscode.window.activeTextEditor?.options;
  if (method !== "textDocument/inlineCompletion" || !params || !options) {
    return next(type, params, token);
  }
  const formattingOptions = { insertSpaces: options.insertSpaces, tabSize: options.indentSize };
  return next(type, { ...params, formattingOptions }, token);
};

export class Suggestions {
  private offer: Offer | undefined;
  private isOffering = false;
  private continuesPopup = false;
  private isRetrying = false;
  private lastShown = "";
  private dismissedAt = "";

  constructor(
    private readonly pair: Pair,
    private readonly statusBar: StatusBar,
    private readonly notify: Notify,
    private readonly isHeldBack: () => boolean,
    private readonly onChange: () => void,
  ) {}

  showsIn(editor: vscode.TextEditor): boolean {
    return this.fitting(editor).length > 0;
  }

  /** VS Code does not say when it hides ghost text, and a next edit may be waiting behind it. */
  async dismiss({ document, selection }: vscode.TextEditor): Promise<void> {
    this.dismissedAt = placeKey(document, selection.active);
    await vscode.commands.executeCommand("editor.action.inlineSuggest.hide");
    if (this.offer) {
      this.remember({ ...this.offer, items: [] });
    }
  }

  readonly provide: NonNullable<Middleware["provideInlineCompletionItems"]> = async (
    document,
    position,
    context,
    token,
    next,
  ) => {
    const { version } = document;
    const hasOneCursor = (vscode.window.activeTextEditor?.selections.length ?? 1) === 1;
    const triggerKind = this.isRetrying
      ? vscode.InlineCompletionTriggerKind.Automatic
      : context.triggerKind;
    this.isRetrying = false;
    const isByHand = triggerKind === vscode.InlineCompletionTriggerKind.Invoke;
    const request =
      hasOneCursor && (isByHand || !this.isHeldBack())
        ? next(document, position, { ...context, triggerKind }, token)
        : [];
    const answer = await (isByHand ? this.statusBar.whileThinking(request) : request);
    // Ghost text that came back unasked would take the Tab that is meant for something else.
    const isDismissed = !isByHand && this.dismissedAt === placeKey(document, position);
    if (token.isCancellationRequested || document.version !== version || isDismissed) {
      return [];
    }
    const items = Array.isArray(answer) ? answer : (answer?.items ?? []);
    this.pair.hide();
    if (isPair(items)) {
      this.remember({ document, position, items: [] });
      // While the popup is open, Tab is the popup's.
      if (!context.selectedCompletionInfo && this.pair.show(document, position, items)) {
        for (const item of items) {
          this.notify("textDocument/didShowCompletion", { item: onTheWire(item) });
        }
      }
      return [];
    }
    this.remember({ document, position, items });
    // Ghost text that continues the popup's entry leaves the first Tab to that entry.
    const continuesPopup = context.selectedCompletionInfo !== undefined;
    if (this.continuesPopup !== continuesPopup) {
      this.continuesPopup = continuesPopup;
      void vscode.commands.executeCommand("setContext", "midspan.continuesPopup", continuesPopup);
    }
    return items;
  };

  async acceptWord(editor: vscode.TextEditor): Promise<void> {
    // VS Code does not say which alternative shows, so they must agree.
    const [word, ...others] = new Set(this.fitting(editor).map((f) => firstNonAsciiWord(f.rest)));
    await this.acceptPart(editor, () =>
      word !== undefined && others.length === 0
        ? editor.edit((edit) => edit.insert(editor.selection.active, word))
        : vscode.commands.executeCommand("editor.action.inlineSuggest.acceptNextWord"),
    );
  }

  async acceptLine(editor: vscode.TextEditor): Promise<void> {
    await this.acceptPart(editor, () =>
      vscode.commands.executeCommand("editor.action.inlineSuggest.acceptNextLine"),
    );
  }

  /** Asks on behalf of keystrokes that came while the server started or its model loaded. */
  async retry(): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    // `provide` would answer nothing, and VS Code would reuse that for the next request by hand.
    if (!editor || this.dismissedAt === placeKey(editor.document, editor.selection.active)) {
      return;
    }
    if (editor.document.isDirty && editor.selection.isEmpty && this.fitting(editor).length === 0) {
      // VS Code would answer an automatic trigger from its copy of the empty answer.
      this.isRetrying = true;
      try {
        await vscode.commands.executeCommand("editor.action.inlineSuggest.trigger");
      } finally {
        this.isRetrying = false;
      }
    }
  }

  private remember(offer: Offer): void {
    this.offer = offer;
    this.onChange();
    const [first] = offer.items;
    if (this.isOffering !== (first !== undefined)) {
      this.isOffering = first !== undefined;
      void vscode.commands.executeCommand("setContext", "midspan.offering", this.isOffering);
    }
    // The stable API has no event for "shown", so handing an item to VS Code counts as that.
    const id = JSON.stringify(first?.command?.arguments);
    if (first && id !== this.lastShown) {
      this.lastShown = id;
      this.notify("textDocument/didShowCompletion", { item: onTheWire(first) });
    }
  }

  private async acceptPart(editor: vscode.TextEditor, accept: () => Thenable<unknown>) {
    // Accepting makes VS Code ask again, which replaces the offer.
    const offer = this.offer;
    await accept();
    const [fit] = this.fitting(editor, offer);
    if (fit && fit.takenLength > 0) {
      const params = { item: onTheWire(fit.item), acceptedLength: fit.takenLength };
      this.notify("textDocument/didPartiallyAcceptCompletion", params);
    }
  }

  /** The items that agree with the text before the cursor and have more to add. */
  private fitting(editor: vscode.TextEditor, offer = this.offer) {
    const cursor = editor.selection.active;
    if (offer?.document !== editor.document || cursor.isBefore(offer.position)) {
      return [];
    }
    return offer.items.flatMap((item) => {
      const range = new vscode.Range(item.range?.start ?? offer.position, cursor);
      const taken = editor.document.getText(range).replaceAll("\r\n", "\n");
      const text = String(item.insertText);
      const fits = text.startsWith(taken) && text !== taken;
      return fits ? [{ item, takenLength: taken.length, rest: text.slice(taken.length) }] : [];
    });
  }
}
