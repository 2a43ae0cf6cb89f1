import * as vscode from "vscode";
import { followCursor, reportFocus } from "./cursor";
import { Edits } from "./edits";
import { Environment } from "./install";
import { Launcher } from "./launcher";
import { Pair } from "./pair";
import { Server } from "./server";
import { isEnabled, offerOwnQuickSuggestions, setEnabled } from "./settings";
import { isLoading, StatusBar } from "./status";
import { Suggestions, withIndentation } from "./suggestions";

// A read-only page of its own scheme, so that the prompt is never sent back as an open file.
const PROMPT_PAGE = vscode.Uri.parse("midspan:Last prompt");

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("midspan", { log: true });
  const statusBar = new StatusBar("midspan.menu");
  const pair = new Pair();
  const suggestions: Suggestions = new Suggestions(
    pair,
    statusBar,
    (method, params) => server.notify(method, params),
    () => edits.isWalking,
    () => edits.redraw(),
  );
  const server: Server = new Server(log, {
    middleware: { provideInlineCompletionItems: suggestions.provide, sendRequest: withIndentation },
    onRunning: () => {
      // They may have changed while it started.
      server.sendSettings();
      reportFocus(server);
    },
    onStatus: (status) => {
      const becameReady = status.state === "ready" && isLoading(statusBar.current);
      statusBar.show(status);
      if (becameReady) {
        void suggestions.retry();
        edits.update();
      }
    },
  });
  const edits: Edits = new Edits(server, (editor) => suggestions.showsIn(editor));
  const environmentFolder = vscode.Uri.joinPath(context.globalStorageUri, "server").fsPath;
  const environment = new Environment(
    environmentFolder,
    context.asAbsolutePath("dist/run.py"),
    log,
  );
  const launcher = new Launcher(server, environment, statusBar, log);
  const promptChanged = new vscode.EventEmitter<vscode.Uri>();

  const commands: Record<string, () => unknown> = {
    menu: () => vscode.commands.executeCommand("workbench.action.quickOpen", ">midspan: "),
    toggle: () => setEnabled(!isEnabled(statusBar.current.enabled)),
    trigger: () => vscode.commands.executeCommand("editor.action.inlineSuggest.trigger"),
    acceptWord: () => inActiveEditor((editor) => suggestions.acceptWord(editor)),
    acceptLine: () => inActiveEditor((editor) => suggestions.acceptLine(editor)),
    dismissSuggestion: () => inActiveEditor((editor) => suggestions.dismiss(editor)),
    chooseTop: () => pair.choose(0),
    chooseBottom: () => pair.choose(1),
    dismissPair: () => pair.hide(),
    nextEdit: () => edits.go(),
    dismissEdit: () => edits.dismiss(),
    triggerEdit: () => edits.trigger(),
    explain: async () => {
      const { message } = await server.request<{ message: string }>("midspan/explain");
      // A notification would turn a file named like a Markdown link into a command to click.
      void vscode.window.showInformationMessage(`midspan: ${message.replaceAll("](", "] (")}`);
    },
    showLastPrompt: () => {
      promptChanged.fire(PROMPT_PAGE);
      return vscode.window.showTextDocument(PROMPT_PAGE);
    },
    doctor: () => launcher.doctor(),
    showLog: () => log.show(),
    restart: () => launcher.restart(),
    install: () => launcher.install(),
  };

  context.subscriptions.push(
    { dispose: () => server.stop() },
    log,
    statusBar,
    pair,
    edits,
    promptChanged,
    followCursor(server),
    ...Object.entries(commands).map(([name, action]) => register(`midspan.${name}`, action)),
    vscode.workspace.registerTextDocumentContentProvider(PROMPT_PAGE.scheme, {
      onDidChange: promptChanged.event,
      provideTextDocumentContent: async () =>
        (await server.request<{ text: string }>("midspan/lastPrompt")).text ||
        "There is no prompt yet.",
    }),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("midspan")) {
        server.sendSettings();
        launcher.restartIfCommandChanged();
      }
      if (event.affectsConfiguration("editor.quickSuggestions")) {
        void offerOwnQuickSuggestions(context);
      }
    }),
  );
  void launcher.restart();
  void offerOwnQuickSuggestions(context);
}

function inActiveEditor(action: (editor: vscode.TextEditor) => unknown): unknown {
  const editor = vscode.window.activeTextEditor;
  return editor && action(editor);
}

/** Registers a command whose failure is one line in a notification. */
function register(name: string, action: () => unknown): vscode.Disposable {
  return vscode.commands.registerCommand(name, async () => {
    try {
      await action();
    } catch (error) {
      if (!(error instanceof vscode.CancellationError)) {
        const message = error instanceof Error ? error.message : String(error);
        void vscode.window.showErrorMessage(`midspan: ${message}`);
      }
    }
  });
}
