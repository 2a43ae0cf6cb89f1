import pytest

from midspan.cli.upgrade import may_read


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
    assert may_read(tmp_path, in_editor) == is_read
