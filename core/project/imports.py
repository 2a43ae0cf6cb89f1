"""Where a file's imports lead. A module's path has `/` between its parts, in every language."""

import importlib
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from inspect import getattr_static

from midspan.core.paths import stamp_of
from midspan.core.project.brackets import flattened

ACT_WHEN_IMPORTED = ("antigravity", "this", "idlelib")
PACKAGE_FILE = re.compile(r"(/(__init__|index|mod|lib))?(\.d)?\.\w+$")
"""What a file's path has beyond its module's."""
GO_IMPORT = re.compile(r'(?m)^(?:import)?\s*(?:(\w+) )?"(.*)"')  # alias "a/b"
QUOTED_MODULE = re.compile(r"""['"](.*?)(\.[cm]?[jt]sx?)?['"]""")  # "./cart.js"
PACKAGE = re.compile(r"\s*(?:from\s+(\S+)\s+import|(?:pub\S* )?\w+( static)? )")  # from a import
OPEN_PATH = re.compile(r"([\w:.*]+)(?:\{(?! *\})|\Z)")  # All but b in a::{b, c::d
IMPORTED = re.compile(r"([\w.:*]+)(?: as (\w+))?")  # a.b as c


def imported_path(name: str, statements: Iterable[str], language: str) -> str:
    """The path of what `name` is imported as, such as `shop/core/Scheduler`. It may be empty."""
    found = (pair for one in statements if name in one for pair in bindings(one, language))
    return next((path for bound, path in found if bound == name), "")


def bindings(statement: str, language: str) -> Iterator[tuple[str, str]]:
    """Each name that an import brings, with its path. `*` stands for all of a module's."""
    if language == "go":
        for alias, path in GO_IMPORT.findall(statement):
            yield alias or posixpath.basename(path), path
            if not alias and (versioned := re.fullmatch(r"(.*)/v\d+", path)):
                yield posixpath.basename(versioned[1]), versioned[1]
        return
    statement = re.sub(r"\s(#|//).*", "", statement)
    quoted = QUOTED_MODULE.search(statement)
    names = statement[: quoted.start()].removesuffix("from ") if quoted else statement
    if not (start := PACKAGE.match(names)):
        return
    for found in IMPORTED.finditer(names, start.end()):
        inner, alias = module_path(found[1]), found[2]
        if language == "rust":
            inner = path_at_end(names[: found.end(1)]).removesuffix("/self")
        if not quoted:
            path = posixpath.join(module_path(start[1] or ""), inner)
        else:
            path = f"{quoted[1]}/{inner}" if "{" in names[: found.start()] else quoted[1]
        yield alias or posixpath.basename(inner), path
        if "." in found[1] and not alias:  # Python's `import os.path`
            yield inner.partition("/")[0], inner.partition("/")[0]


def path_at_end(statement: str) -> str:
    """That of the last name in the start of an import, through any braces that Rust has opened."""
    return module_path("".join(OPEN_PATH.findall(flattened(statement, "rust")[0])))


def module_path(dotted: str) -> str:
    """Python's leading dots become those of a relative path."""
    dots = len(dotted) - len(dotted.lstrip("."))
    start = "./" + "../" * (dots - 1) if dots else ""
    return start + re.sub(r"\.|::", "/", dotted[dots:])


def absolute(module: str, importer: str) -> str:
    """A relative path is joined to the importer's folder. Others lose any name for the root."""
    if module.startswith("."):
        return posixpath.normpath(posixpath.join(posixpath.dirname(importer), module))
    if module == "crate":
        return f"{importer.rpartition('/src/')[0]}/src"
    if module == "super":
        return posixpath.dirname(PACKAGE_FILE.sub("", importer))
    if module.startswith("crate/"):
        return module.replace("crate", "src", 1)
    return re.sub(r"^((self|super|[@~#$])/)+", "", module)


def is_at(module: str, path: str, language: str) -> bool:
    """Whether the file or folder at `path`, less any suffix, is what `module` names."""
    if language == "rust" and "src" not in module.split("/"):
        path = path.replace("/src/", "/")  # A crate's name stands for that folder.
    if not f"/{path}".replace("-", "_").endswith(f"/{module}".replace("-", "_")):
        return False
    if language != "python" or path == module:
        return True
    is_in_package = stamp_of(f"{path.removesuffix(module)}__init__.py")
    return not (is_in_package or module.partition("/")[0] in sys.stdlib_module_names)


@cache
def library_names(module: str) -> dict[str, str]:
    """What a module or class of Python's own library has, each with `(` if it is a function."""
    top, *inner = module.split("/")
    if top in sys.stdlib_module_names and top not in ACT_WHEN_IMPORTED:
        with suppress(ImportError, AttributeError):
            # A plain `getattr` runs code: `ctypes.cdll.name` loads the library of that name.
            owner = reduce(getattr_static, inner, importlib.import_module(top))
            names = [name for name in dir(owner) if not name.startswith("_")]
            functions = {one for one in names if one.islower() and callable(getattr(owner, one))}
            return {name: "(" if name in functions else "" for name in names}
    return {}
