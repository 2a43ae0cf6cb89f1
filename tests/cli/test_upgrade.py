import pytest

from midspan.cli.upgrade import readable


@pytest.mark.parametrize(
    ("in_file", "in_editor", "is_read"),
    [
        ("", {}, True),
        ("enabled = false", {}, False),
        ("project = false", {}, False),
        ("", {"project": False}, False),
    ],
)
def test_an_editors_fit_reads_no_folder_that_is_switched_off(tmp_path, in_file, in_editor, is_read):
    (tmp_path / ".midspan.toml").write_text(in_file)
    assert readable([tmp_path], in_editor) == ([tmp_path] * is_read, set())


def test_it_is_told_which_languages_are_off(tmp_path):
    (tmp_path / ".midspan.toml").write_text("[languages.go]\nenabled = false")
    in_editor = {"languages": {"rust": {"enabled": False}, "c": {"max_lines": 1}}}
    assert readable([tmp_path], in_editor) == ([tmp_path], {"go", "rust"})
