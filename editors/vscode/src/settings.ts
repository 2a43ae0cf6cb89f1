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

/** Unless it is set here, a settings file decides it, and only the server reads those. */
export function isEnabled(onServer = true): boolean {
  return Boolean(serverSettings().enabled ?? onServer);
}
