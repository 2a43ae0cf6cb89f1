#!/usr/bin/env python3
"""Set midspan up in .venv if need be, then run it.

python run.py demo    watch the model fill some holes; any other midspan command works too
python run.py test    run the tests; further arguments go to pytest
"""

import hashlib
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin")
PYTHON = str(SCRIPTS / "python")
TORCH = "torch==2.13.0"
TORCH_BUILDS = "https://download.pytorch.org/whl"


def torch_indexes(platform: str, has_nvidia: bool) -> list[str]:
    """Where to look before PyPI, whose torch has CUDA on Linux and lacks it on Windows."""
    if platform == "linux" and not has_nvidia:
        return [f"{TORCH_BUILDS}/cpu"]
    if platform == "win32" and has_nvidia:
        return [f"{TORCH_BUILDS}/{cuda}" for cuda in ("cu130", "cu128", "cu126")]
    return []


def install_torch() -> None:
    pip = [PYTHON, "-m", "pip", "install", TORCH]
    for index in torch_indexes(sys.platform, has_nvidia=shutil.which("nvidia-smi") is not None):
        say(f"Installing torch from {index}")
        quick_to_fail = ["--index-url", index, "--retries", "1", "--timeout", "20"]
        if subprocess.run([*pip, *quick_to_fail], capture_output=True, check=False).returncode == 0:
            return
    say("Installing torch from the default index")
    run_or_exit(pip)


def set_up(extra: str) -> None:
    """Nothing happens if this pyproject.toml was installed before."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamps = {name: ENVIRONMENT / f"installed-{digest}{name}" for name in ("", "[dev]")}
    if stamps[extra].exists() or stamps["[dev]"].exists():
        return
    if not any(ENVIRONMENT.glob("installed-*")):
        say(f"Creating {ENVIRONMENT}")
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
        install_torch()
    say("Installing midspan")
    run_or_exit([PYTHON, "-m", "pip", "install", "--prefer-binary", "--editable", f"{ROOT}{extra}"])
    stamps[extra].touch()


def run_or_exit(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{result.stderr[-3000:]}\nThis failed: {' '.join(command)}")


def say(message: str) -> None:
    print(f"{message} ...", file=sys.stderr, flush=True)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("midspan needs Python 3.11 or later")
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == "test":
        set_up("[dev]")
        return subprocess.call([str(SCRIPTS / "pytest"), *arguments[1:]], cwd=ROOT)
    set_up("")
    return subprocess.call([str(SCRIPTS / "midspan"), *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
