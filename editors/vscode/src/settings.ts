import * as vscode from "vscode";

const SERVER_COMMAND = "server_command";

function configuration(): vscode.WorkspaceConfiguration {
  return vscode.workspace.getConfiguration("midspan");
}

/** Only what the user set, so that the extension's defaults do not override config.toml. */
export function serverSettings(): Record<string, unknown> {
  const settings: Record<string, unknown> = {};
  const all = configuration();
  for (const key of Object.keys(all).filter((key) => key !== SERVER_COMMAND)) {
    const { globalValue, workspaceValue } = all.inspect(key) ?? {};
    if (key === "exclude" && globalValue !== undefined && workspaceValue !== undefined) {
      // A workspace's list would replace the user's, and so expose the files that it names.
      settings[key] = [workspaceValue, globalValue].flat();
    } else if (globalValue !== undefined || workspaceValue !== undefined) {
      settings[key] = all.get(key);
    }
  }
  return settings;
}

export function configuredCommand(): string[] {
  const command = configuration().get<unknown>(SERVER_COMMAND);
  if (Array.isArray(command) && command.every((part) => typeof part === "string")) {
    return command;
  }
  throw new Error(`midspan.${SERVER_COMMAND} must be a list such as ["midspan", "lsp"].`);
}

export async function setConfiguredCommand(command: string[] | undefined): Promise<void> {
  await configuration().update(SERVER_COMMAND, command, vscode.ConfigurationTarget.Global);
}

/** Differs whenever the command does. Change events also fire for ignored workspace values. */
export function commandFingerprint(): string {
  return JSON.stringify(configuration().get(SERVER_COMMAND));
}

/** Writes to the level that decides the value now. */
export async function setEnabled(enabled: boolean): Promise<void> {
  const { Global, Workspace } = vscode.ConfigurationTarget;
  const setByWorkspace = configuration().inspect("enabled")?.workspaceValue !== undefined;
  await configuration().update("enabled", enabled, setByWorkspace ? Workspace : Global);
}

/** The manifest's default for some languages outranks the user's value for all. This asks, once. */
export async function offerOwnQuickSuggestions(context: vscode.ExtensionContext): Promise<void> {
  const key = "quickSuggestions";
  const own = vscode.workspace.getConfiguration("editor").inspect(key)?.globalValue ?? {};
  const isOverruled = typeof own !== "object" || "strings" in own;
  const offered = context.globalState.get(key);
  if (!isOverruled || offered === JSON.stringify(own)) {
    return;
  }
  await context.globalState.update(key, JSON.stringify(own));
  const [selector = ""] = Object.keys(
    context.extension.packageJSON.contributes.configurationDefaults,
  );
  const languages = selector.match(/\w+/g) ?? [];
  const message = `midspan: To show ghost text beside the popup, your editor.${key} is overridden in ${languages.join(", ")}.`;
  if (await vscode.window.showInformationMessage(message, "Use Mine There")) {
    for (const languageId of languages) {
      const editor = vscode.workspace.getConfiguration("editor", { languageId });
      const value = JSON.stringify(editor.inspect(key)?.globalLanguageValue);
      if (value === undefined || value === offered) {
        await editor.update(key, own, vscode.ConfigurationTarget.Global, true);
      }
    }
  }
}

/** Unless it is set here, a settings file decides it, and only the server reads those. */
export function isEnabled(onServer = true): boolean {
  return Boolean(serverSettings().enabled ?? onServer);
}
