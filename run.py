#!/usr/bin/env python3
"""Set midspan up in .venv if need be, then run it.

python run.py setup   only set up
python run.py demo    watch the model fill some holes; any other midspan command works too
python run.py test    run the tests; further arguments go to pytest
"""

# Both editors install through this file too. It runs on Python 3.9, which is what macOS has.
from __future__ import annotations

import argparse
import ast
import hashlib
import importlib.util
import itertools
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CLONES_ENVIRONMENT = ROOT / ".venv"
LOCK = "constraints.txt"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
UV = "uv>=0.13,<0.14"
UV_VARIABLE_FOR_PIP_OPTION = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}
INTEL_MAC = (
    "torch has no wheels for Intel Macs. On Apple silicon, use an arm64 Python. Otherwise run the "
    "server on another machine or in a Linux container: see docs/usage.md"
)


def program(environment: Path, name: str) -> Path:
    return environment / (f"Scripts/{name}.exe" if sys.platform == "win32" else f"bin/{name}")


def pip_options() -> dict[str, str]:
    """The user's pip configuration, none of which uv reads."""
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    entries = [line.partition("=") for line in listing.splitlines()]
    return {
        key[len(section) :]: ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, _, value in entries
        if key.startswith(section)
    }


def uv_variables(pip: dict[str, str]) -> dict[str, str]:
    variables = {
        variable: ("," if option == "find-links" else " ").join(pip[option].split())
        for option, variable in UV_VARIABLE_FOR_PIP_OPTION.items()
        if pip.get(option)
    }
    if "UV_EXTRA_INDEX_URL" in variables:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip's way: all indexes are equal.
    return {**variables, **os.environ}


def ways_to_install(pip: dict[str, str]) -> dict[str, list[str]]:
    """uv's flags for each attempt, best first. Each key describes its attempt to the user."""
    folders = [Path(place).expanduser() for place in pip.get("find-links", "").split()]
    torches = {"torch for this machine's GPU and driver": ["--torch-backend", "auto"]}
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        torches = {"no index": ["--no-index"]}
    elif os.environ.get("UV_TORCH_BACKEND"):
        torches = {f"torch for {os.environ['UV_TORCH_BACKEND']}": []}
    elif any(any(folder.glob("torch-*.whl")) for folder in folders):
        torches = {"the torch in pip's find-links": []}
    else:
        torches["the package index's own torch"] = []
    # The locked torch has no wheel for macOS 13 or for some drivers, but other versions have.
    versions = {"the locked versions": ["--constraints", LOCK], "the newest versions that fit": []}
    return {
        f"{torch}, and {version}": torches[torch] + versions[version]
        for torch, version in itertools.product(torches, versions)
    }


def find_uv(scratch: Path) -> str:
    # An editor started from a desktop often lacks the folder where uv installs itself.
    if uv := shutil.which("uv") or shutil.which("uv", path=Path.home() / ".local/bin"):
        return str(Path(uv).absolute())
    say("Fetching uv")
    python = Path(sys.executable)
    if not importlib.util.find_spec("pip"):
        if not importlib.util.find_spec("ensurepip"):
            sys.exit("Install uv or pip first. On Debian and Ubuntu: apt install python3-pip")
        venv.create(scratch / "pip", with_pip=True)
        python = program(scratch / "pip", "python")
    fetch = [str(python), "-I", "-m", "pip", "install", "--no-input", "--target", str(scratch), UV]
    result = subprocess.run(fetch, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{result.stderr[-3000:]}\npip could not fetch uv")
    return str(next(path for path in scratch.glob("*/uv*") if path.name in ("uv", "uv.exe")))


def python_request(version: str) -> str:
    """This Python if torch has wheels for it. Otherwise uv finds or downloads one."""
    return sys.executable if version in PYTHONS else f">={PYTHONS[0]},<={PYTHONS[-1]}.99"


def install(environment: Path, requirements: list[str]) -> None:
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        sys.exit(INTEL_MAC)
    pip, python = pip_options(), program(environment, "python")
    with tempfile.TemporaryDirectory() as scratch:
        uv = find_uv(Path(scratch))

        def run_uv(*arguments: str) -> bool:
            # uv writes to standard error, as standard output may carry a language server.
            result = subprocess.run(
                [uv, *arguments], cwd=ROOT, env=uv_variables(pip), stdout=sys.stderr, check=False
            )
            return result.returncode == 0

        if not python.exists():
            request = python_request(".".join(platform.python_version_tuple()[:2]))
            # An environment whose Python is gone is replaced. uv refuses any other folder.
            clear = ["--clear"] if (environment / "pyvenv.cfg").exists() else []
            if not run_uv("venv", "--no-project", *clear, "--python", request, str(environment)):
                sys.exit(f"Could not create {environment} on Python {PYTHONS[0]} to {PYTHONS[-1]}")
        for way, flags in ways_to_install(pip).items():
            say(f"Installing midspan with {way}")
            if run_uv("pip", "install", "--python", str(python), *flags, *requirements):
                return
    sys.exit("midspan was not installed. The reasons are above; see docs/usage.md")


def set_up_clone(extra: str) -> None:
    """Nothing happens if this pyproject.toml and this lock were installed before."""
    recipe = (ROOT / "pyproject.toml").read_bytes() + (ROOT / LOCK).read_bytes()
    stamp = f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    is_stamped = any((CLONES_ENVIRONMENT / f"{stamp}{each}").exists() for each in (extra, "[dev]"))
    if not (is_stamped and program(CLONES_ENVIRONMENT, "python").exists()):
        install(CLONES_ENVIRONMENT, ["--editable", f".{extra}", "pip"])
        (CLONES_ENVIRONMENT / f"{stamp}{extra}").touch()


def source_url(text: str) -> str:
    """Never a bare name: midspan is not on PyPI, so that would be a stranger's package."""
    if "://" in text:
        return text if text.startswith("git+") or text.endswith((".whl", ".gz")) else f"git+{text}"
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} is not a clone, a wheel or a Git URL")
    return Path(text).resolve().as_uri()


def set_up(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("run.py setup", description="Set up, and run nothing.")
    parser.add_argument("--into", type=Path, metavar="FOLDER", help="in place of .venv")
    parser.add_argument("--source", type=source_url, help="a wheel, a Git URL or another clone")
    options = parser.parse_args(arguments)
    environment = (options.into or CLONES_ENVIRONMENT).resolve()
    if options.into or options.source:
        source = options.source or ROOT.as_uri()
        # The source may have changed while its version number stayed the same.
        install(environment, ["--reinstall-package", "midspan", f"midspan @ {source}"])
    else:
        set_up_clone("")
    print(program(environment, "midspan"))


def say(message: str) -> None:
    print(f"{message} ...", file=sys.stderr, flush=True)


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == "setup":
        # This way, an editor that cancels the set-up stops uv as well.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        set_up(arguments[1:])
        return 0
    if arguments[0] == "test":
        set_up_clone("[dev]")
        # uv writes no bytecode, so each of the tests' processes would compile torch again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # tests/conftest.py chooses how many workers there are, and which tests share one.
        options = ["--numprocesses=auto", "--dist=loadgroup", *arguments[1:]]
        return subprocess.call([program(CLONES_ENVIRONMENT, "pytest"), *options], cwd=ROOT)
    set_up_clone("")
    return subprocess.call([program(CLONES_ENVIRONMENT, "midspan"), *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
