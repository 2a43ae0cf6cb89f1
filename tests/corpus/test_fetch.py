import importlib.util
import io
import tarfile
from collections import Counter
from pathlib import Path

SCRIPT = importlib.util.spec_from_file_location(
    "fetch", Path(__file__).parents[2] / "corpus/fetch.py"
)
fetch = importlib.util.module_from_spec(SCRIPT)
SCRIPT.loader.exec_module(fetch)

PERMISSIVE = {"MIT", "BSD-2-Clause", "BSD-3-Clause", "Apache-2.0", "ISC"}


def test_the_manifest_is_permissive_and_its_splits_share_no_package():
    packages = fetch.read_manifest()
    assert {name for package in packages for name in package.licence.split(" AND ")} <= PERMISSIVE
    assert max(Counter(package.name for package in packages).values()) == 1
    assert len({package.language for package in packages if package.split == "held_out"}) >= 5


def test_unpack_keeps_a_bounded_share_of_the_sources_inside_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_PACKAGE_BYTES", 20)
    kept = ["src/a.ts", "src/b.ts", "src/c.ts"]
    archive = tmp_path / "package.tgz"
    with tarfile.open(archive, "w:gz") as tar:
        for name in [*kept, "src/a.d.ts", "src/a.js", "src/test/d.ts", "e.ts", "src/../../f.ts"]:
            member = tarfile.TarInfo(f"package/{name}")
            member.size = 8
            tar.addfile(member, io.BytesIO(name.encode().ljust(8)[-8:]))
    package = fetch.Package("train", "typescript", "npm", "p", "1", "MIT", under=["src"])
    assert fetch.unpack(package, archive, tmp_path / "out") == 16
    written = {path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.rglob("*.ts")}
    assert len(written) == 2
    assert written < set(kept)
