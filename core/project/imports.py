"""Where a file's imports lead. A module's path has `/` between its parts, in every language."""

import importlib
import posixpath
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path

from midspan.core.edits.imports import ACT_WHEN_IMPORTED
from midspan.core.paths import stamp_of

PACKAGE_FILE = re.compile(r"(/src)?(/(__init__|index|mod|lib))?(\.d)?\.\w+$")
"""What a file's path has beyond its module's."""
HANDS_ON = re.compile(
    r"(?m)^\s*(?:from \S+ import|import(?= [\w., ]+$)|export(?: type)?|pub use [\w:]+) ?"
    r"([({][^)}]*|\*|(?<=import ).*)"
)


def imported_path(name: str, statements: Iterable[str], language: str) -> str:
    """The path of what `name` is imported as, such as `shop/core/Scheduler`. It may be empty."""
    for statement in (one for one in statements if name in one):
        if language == "go":
            line = re.search(
                rf'(?m)\b{name} "(.*)"|^(?:import)?\s*"((?:.*/)?{name})(?:/v\d+)?"', statement
            )
            if line:
                return line[1] or line[2]
            continue
        quoted = re.search(r"""['"](.*?)(\.[cm]?[jt]sx?)?['"]""", statement)
        names = statement[: quoted.start()] if quoted else statement
        source = re.match(r"from\s+(\S+)\s+import|(?:pub )?use ([\w:]+)::\{|\w+( static)? ", names)
        bound = re.compile(rf"(?:([\w.:*]+) as |((?:\w+(?:\.|::))*)){name}\b(?! as |::|\.\w+;)")
        if not (source and (found := bound.search(names, source.end()))):
            continue
        if quoted:
            is_member = "{" in names[: found.start()]
            return quoted[1] + f"/{found[1] or name}" * is_member
        package, inner = source[1] or source[2] or "", found[1] or found[2] + name
        return module_path(package + "." * (package[-1:] not in ".") + inner)
    return ""


def module_path(dotted: str) -> str:
    """Python's leading dots become those of a relative path."""
    dots = len(dotted) - len(dotted.lstrip("."))
    return "./" * (dots > 0) + "../" * (dots - 1) + re.sub(r"\.|::", "/", dotted[dots:])


def absolute(module: str, importer: str) -> str:
    """A relative path is joined to the importer's folder. Others lose any name for the root."""
    if module.startswith("."):
        return posixpath.normpath(posixpath.join(Path(importer).parent.as_posix(), module))
    return re.sub(r"^((crate|self|super|[@~#$])/)+", "", module)


def is_at(module: str, path: str, language: str) -> bool:
    """Whether the file or folder at `path`, less any suffix, is what `module` names."""
    if not f"/{path}".replace("-", "_").endswith(f"/{module}".replace("-", "_")):
        return False
    if language != "python" or path == module:
        return True
    is_in_package = stamp_of(f"{path.removesuffix(module)}__init__.py")
    return not (is_in_package or module.partition("/")[0] in sys.stdlib_module_names)


def handed_on(text: str) -> list[str]:
    """The words of a module's imports, which others may import from it. `*` stands for any."""
    return re.findall(r"\w+|\*", " ".join(HANDS_ON.findall(text)))


@cache
def library_names(module: str) -> dict[str, str]:
    """What a module or class of Python's own library has, each with `(` if it is a function."""
    top, *inner = module.split("/")
    if top in sys.stdlib_module_names and top not in ACT_WHEN_IMPORTED:
        with suppress(ImportError, AttributeError):
            owner = reduce(getattr, inner, importlib.import_module(top))
            members = {name: getattr(owner, name, None) for name in dir(owner) if name[0] != "_"}
            return {name: "(" * (callable(one) and name.islower()) for name, one in members.items()}
    return {}
