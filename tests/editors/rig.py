"""What the tests of all editors share: tools, private folders, the server and patient waiting."""

import json
import os
import re
import shutil
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME
from uv import find_uv_bin

REPOSITORY = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("MIDSPAN_TEST_TOOLS") or Path.home() / ".cache/midspan-test-tools")
REAL_SERVER = [shutil.which("midspan", path=Path(sys.executable).parent), "lsp"]
RECORD = "data/midspan/models-v1/record.json"

# Generous, since these only bound how long a failure takes.
PATIENCE_S = 60
MODEL_PATIENCE_S = 600


def missing(what):
    message = f"{what} is not installed; editors/install-test-tools installs it"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def private_environment(folder):
    """Keeps an editor and its server away from the user's files, all but the downloaded models."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MIDSPAN_", "NVIM", "VIM", "VSCODE_"))
    }
    kinds = ("CONFIG", "DATA", "STATE", "CACHE")
    private = {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in kinds}
    # With a model pinned, a real server asks no question and prepares nothing in the background.
    if not (record := folder / RECORD).parent.exists():
        record.parent.mkdir(parents=True)
        record.write_text('{"version": 1, "pinned": "block-small", "verdicts": {}}')
    return inherited | private | {"HF_HOME": HF_HOME, "MIDSPAN_BATTERY_SAVER": "false"}


def wait_for(read, wanted=bool, patience_s=PATIENCE_S):
    """Poll `read` until it gives `wanted`, which is a value or a predicate."""
    deadline = time.monotonic() + patience_s
    while True:
        value = read()
        if wanted(value) if callable(wanted) else value == wanted:
            return value
        assert time.monotonic() < deadline, f"wanted {wanted!r}, but it stayed {value!r}"
        time.sleep(0.03)


def documented(language, containing):
    """The one block of code in the editors' manual that has this text."""
    page = (REPOSITORY / "docs/editors.md").read_text(encoding="utf-8")
    blocks = re.findall(rf"```{language}\n(.*?)```", page, re.S)
    (block,) = [block for block in blocks if containing in block]
    return block


def write_wheel(folder, name, code, version="0", requires=()):
    """A stand-in of one module, whose `main` is a program of the same name."""
    module = f"{name}_stand_in"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    info = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
        "RECORD": "",
    }
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{module}.py", code)
        for file, text in info.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)
    return path


def write_server_wheel(folder, server_command):
    """A wheel whose `midspan lsp` is `server_command`."""
    code = f"""
import os, sys
def main():
    if sys.argv[1:] == ["lsp"]:
        os.execv({server_command[0]!r}, {json.dumps(server_command)})
    print("ran", *sys.argv[1:])
"""
    return write_wheel(folder, "midspan", code)


def offline_installer(folder):
    """Variables for a machine with Python and uv, no midspan, and only the wheels in `folder`."""
    programs = folder / ".local/bin"
    programs.mkdir(parents=True, exist_ok=True)
    for name, program in {"python3": os.path.realpath(sys.executable), "uv": find_uv_bin()}.items():
        if not (programs / name).exists():
            (programs / name).symlink_to(program)
    return {
        "HOME": str(folder),
        "PATH": f"{programs}:/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder),
        "UV_CACHE_DIR": str(folder / "cache"),
        "UV_OFFLINE": "1",
    }


class ScriptedServer:
    """The real server on a scripted engine, with a tap on its wire."""

    def __init__(self, folder, script):
        script_file = folder / "script.json"
        script_file.write_text(json.dumps(script), encoding="utf-8")
        self.log = folder / "wire.jsonl"
        self.log.touch()
        self.command = [
            *(sys.executable, str(Path(__file__).with_name("wiretap.py")), str(self.log)),
            *(sys.executable, str(REPOSITORY / "tests/lsp/scripted_server.py"), str(script_file)),
        ]
        self.skipped = 0

    def _all_messages(self):
        return [json.loads(line) for line in self.log.read_bytes().split(b"\n")[:-1]]

    def forget(self):
        self.skipped = len(self._all_messages())

    def messages(self):
        return self._all_messages()[self.skipped :]

    def params_of(self, method):
        return [each.get("params") for each in self.messages() if each.get("method") == method]

    def has_answered(self):
        """Whether the newest request for a suggestion has had its reply."""
        messages = self.messages()
        asked = [m["id"] for m in messages if m.get("method") == "textDocument/inlineCompletion"]
        return bool(asked) and asked[-1] in [m["id"] for m in messages if "method" not in m]

    def arena_events(self, kind):
        logs = self.log.parent.glob("state/midspan/arena/*.jsonl")
        lines = [line for log in sorted(logs) for line in log.read_bytes().split(b"\n")[:-1]]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def process(self):
        starts = [each for each in self._all_messages() if each.get("method") == "wiretap/started"]
        return psutil.Process(starts[-1]["params"]["pid"])
