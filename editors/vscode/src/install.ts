import { existsSync } from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import { type Command, expandHome, findProgram, run, withProgress } from "./programs";

const PYTHONS = ["python3", "python", "py", "python3.14", "python3.13", "python3.12", "python3.11"];
const IS_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 11))";
const TORCH_INDEX = "https://download.pytorch.org/whl";

/**
 * What to hand pip for the source that the user typed. A bare name is never one: midspan is not
 * on PyPI, so that would install a stranger's package.
 */
function pipSource(typed: string): string | undefined {
  const text = expandHome(typed.trim());
  if (path.isAbsolute(text)) {
    const isArchive = /\.(whl|tar\.gz)$/.test(text) && existsSync(text);
    return isArchive || existsSync(path.join(text, "pyproject.toml")) ? text : undefined;
  }
  const url = text.replace(/^git\+/, "").replace(/^(git@[^:/]+):/, "ssh://$1/");
  if (!/^(https|ssh|file):\/\/\S+$/.test(url)) {
    return undefined;
  }
  return /\.(whl|tar\.gz)$/.test(url) ? url : `git+${url}`;
}

export async function askForSource(): Promise<string | undefined> {
  const typed = await vscode.window.showInputBox({
    title: "Install midspan from",
    prompt: "The full path of a clone or a wheel, or the repository's Git URL",
    ignoreFocusOut: true,
    validateInput: (text) =>
      text === "" || pipSource(text)
        ? undefined
        : "Give the full path of a clone or a wheel, or an https or ssh URL. midspan is not on PyPI.",
  });
  return typed ? pipSource(typed) : undefined;
}

/** PyPI's torch brings gigabytes of CUDA on Linux, and has none on Windows. */
function torchIndex(): string | undefined {
  const hasNvidia = findProgram("nvidia-smi") !== undefined;
  if (process.platform === "linux" && !hasNvidia) {
    return `${TORCH_INDEX}/cpu`;
  }
  return process.platform === "win32" && hasNvidia ? `${TORCH_INDEX}/cu130` : undefined;
}

/** The Python environment that the extension keeps for the server. */
export class Environment {
  constructor(
    private readonly folder: string,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  server(): string | undefined {
    return findProgram(this.pathOf("midspan"));
  }

  async install(source: string): Promise<void> {
    await withProgress("Installing midspan", async (token) => {
      const pipInstall = (...args: string[]) =>
        run(this.python("-m", "pip", "install", "--no-input", ...args), this.log, token);
      const isUpdate = this.server() !== undefined;
      if (!isUpdate) {
        await this.create(token);
        const index = torchIndex();
        if (index && !(await pipInstall("torch", "--index-url", index))) {
          this.log.warn("The torch build for this hardware is out of reach; trying the default.");
        }
      }
      // pip would skip a source whose version number is the one installed.
      const installed =
        (await pipInstall(source)) &&
        (!isUpdate || (await pipInstall("--force-reinstall", "--no-deps", source)));
      if (!installed || !this.server()) {
        throw new Error("pip did not install midspan from that source. The log says why.");
      }
    });
  }

  private async create(token: vscode.CancellationToken): Promise<void> {
    for (const program of PYTHONS.map(findProgram)) {
      const python = (...args: string[]) =>
        program !== undefined && run({ program, args: ["-I", ...args] }, this.log, token);
      if ((await python("-c", IS_NEW_ENOUGH)) && (await python("-m", "venv", this.folder))) {
        return;
      }
    }
    throw new Error("Python 3.11 or later, with its venv module, must be on PATH.");
  }

  private python(...args: string[]): Command {
    return { program: this.pathOf("python"), args: ["-I", ...args] };
  }

  private pathOf(program: string): string {
    return path.join(this.folder, process.platform === "win32" ? "Scripts" : "bin", program);
  }
}
