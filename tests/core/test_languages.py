from pathlib import PurePath

import pytest

from midspan.core.languages import canonical_language, language_of


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("src/a.py", "python"),
        ("App.TSX", "typescriptreact"),
        ("types.d.ts", "typescript"),
        ("CMakeLists.txt", "cmake"),
        (".bashrc", "shellscript"),
        ("notes.xyz", ""),
        ("py", ""),
    ],
)
def test_language_by_file_name(name, language):
    assert language_of(PurePath(name)) == language


@pytest.mark.parametrize(
    ("name", "language"),
    [("sh", "shellscript"), ("cs", "csharp"), ("Python", "python"), ("nix", "nix"), ("", "")],
)
def test_editors_names_become_lsp_identifiers(name, language):
    assert canonical_language(name) == language
