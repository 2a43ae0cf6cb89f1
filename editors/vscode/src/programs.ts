import { spawn } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";
import { createInterface } from "node:readline";
import * as vscode from "vscode";

export interface Command {
  program: string;
  args: string[];
  /** Added to the environment. */
  variables?: Record<string, string>;
}

export function expandHome(file: string): string {
  return file.replace(/^~(?=$|[\\/])/, () => homedir());
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

/** Relative places are skipped: they would lead into whichever repository is open. */
export function findProgram(name: string): string | undefined {
  // A VS Code started from a desktop often lacks the folder where pipx and uv put programs.
  const folders = [...(process.env.PATH ?? "").split(path.delimiter), expandHome("~/.local/bin")];
  const isBare = path.basename(name) === name && name !== "~";
  const places = isBare ? folders.map((folder) => path.join(folder, name)) : [expandHome(name)];
  return places
    .flatMap((place) => (process.platform === "win32" ? [`${place}.exe`, place] : [place]))
    .find((place) => path.isAbsolute(place) && isExecutable(place));
}

/** Runs `command` with no shell, its output going to `log`. Says whether it succeeded. */
export function run(
  command: Command,
  log: vscode.LogOutputChannel,
  token: vscode.CancellationToken,
): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const child = spawn(command.program, command.args, {
      cwd: homedir(),
      env: { ...process.env, ...command.variables },
      stdio: ["ignore", "pipe", "pipe"],
      windowsHide: true,
    });
    const cancellation = token.onCancellationRequested(() => child.kill());
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => log.info(line));
    }
    child.on("error", reject);
    child.on("close", (code) => {
      cancellation.dispose();
      if (token.isCancellationRequested) {
        reject(new vscode.CancellationError());
      } else {
        resolve(code === 0);
      }
    });
  });
}

export function withProgress<T>(
  title: string,
  task: (token: vscode.CancellationToken) => Promise<T>,
): Thenable<T> {
  const location = vscode.ProgressLocation.Notification;
  return vscode.window.withProgress({ location, title, cancellable: true }, (_, token) =>
    task(token),
  );
}
