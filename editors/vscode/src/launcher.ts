import * as vscode from "vscode";
import { askForSource, type Environment } from "./install";
import { type Command, findProgram, run, withProgress } from "./programs";
import type { Server } from "./server";
import {
  commandFingerprint,
  configuredCommand,
  serverSettings,
  setConfiguredCommand,
} from "./settings";
import type { StatusBar } from "./status";

/** Finds or installs the `midspan` program, and starts it. */
export class Launcher {
  private lastRestart = Promise.resolve();
  private lastCommand = commandFingerprint();

  constructor(
    private readonly server: Server,
    private readonly environment: Environment,
    private readonly statusBar: StatusBar,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  /** Restarts take turns, so that two servers never run at once. */
  restart(): Promise<void> {
    this.lastRestart = this.lastRestart.then(async () => {
      await this.server.stop();
      try {
        this.server.start(this.serverCommand());
      } catch (error) {
        const message = error instanceof Error ? error.message : String(error);
        this.statusBar.show({ state: "error", message });
        void this.offerRemedies(message);
      }
    });
    return this.lastRestart;
  }

  restartIfCommandChanged(): void {
    if (this.lastCommand !== commandFingerprint()) {
      this.lastCommand = commandFingerprint();
      void this.restart();
    }
  }

  async install(): Promise<void> {
    const source = await askForSource();
    if (source === undefined) {
      return;
    }
    // Windows cannot replace the files of a running program.
    await this.server.stop();
    this.statusBar.show({ state: "off", message: "Installing the server." });
    this.log.show(true);
    try {
      await this.environment.install(source);
      await setConfiguredCommand(undefined);
    } finally {
      await this.restart();
    }
  }

  async doctor(): Promise<void> {
    const { program, args } = this.serverCommand();
    if (!args.includes("lsp")) {
      throw new Error(
        "The server's command has no `lsp` to replace. Run `midspan doctor` yourself.",
      );
    }
    const { engine, model } = serverSettings();
    const options = engine ? ["--engine", String(engine)] : [];
    const doctor: Command = {
      program,
      args: [...args.slice(0, args.indexOf("lsp")), "doctor", ...options],
      variables: model ? { MIDSPAN_MODEL: String(model) } : {},
    };
    this.log.show(true);
    if (await withProgress("Running midspan doctor", (token) => run(doctor, this.log, token))) {
      void vscode.window.showInformationMessage("midspan: The doctor's report is in the log.");
    } else {
      throw new Error("The doctor found a problem. Its report is in the log.");
    }
  }

  private serverCommand(): Command {
    const [name, ...args] = configuredCommand();
    const program = name
      ? findProgram(name)
      : (this.environment.server() ?? findProgram("midspan"));
    if (program === undefined) {
      throw new Error(
        name ? "midspan.server_command names no program." : "The server was not found.",
      );
    }
    return { program, args: args.length > 0 ? args : ["lsp"] };
  }

  private async offerRemedies(problem: string): Promise<void> {
    const [install, locate] = ["Install...", "Locate..."];
    const choice = await vscode.window.showWarningMessage(`midspan: ${problem}`, install, locate);
    if (choice === install) {
      await vscode.commands.executeCommand("midspan.install");
    } else if (choice === locate) {
      const title = "The midspan program, such as .venv/bin/midspan in a clone";
      const [file] = (await vscode.window.showOpenDialog({ title })) ?? [];
      if (file) {
        await setConfiguredCommand([file.fsPath, "lsp"]);
      }
    }
  }
}
