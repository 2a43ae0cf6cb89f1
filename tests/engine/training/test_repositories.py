import pytest

from midspan.core.errors import MidspanError
from midspan.engine.training.corpus_builder import Role, read_manifest

HEADER = "repository\tcommit\tlicence\trole\n"
COMMIT = "a" * 40


def test_the_shipped_manifest_has_every_role():
    assert {repository.role for repository in read_manifest()} == set(Role)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must start with the line"),
        (f"a/b {COMMIT} MIT train", "must start with the line"),
        (f"{HEADER}a/b {COMMIT} MIT", "line 2: expected repository, commit"),
        (f"{HEADER}\n../b {COMMIT} MIT train", "line 3: ../b is not like OWNER/NAME"),
        (f"{HEADER}a/b main MIT train", "main is not a whole commit id"),
        (f"{HEADER}a/b {COMMIT} GPL-3.0 train", "the licence must be one of"),
        (f"{HEADER}a/b {COMMIT} MIT held_out", "one of train, calibration, test"),
        (f"{HEADER}a/b {COMMIT} MIT train\nA/B {COMMIT} MIT test", "a/b more than once"),
        (f"{HEADER}a/b {COMMIT} MIT test", "no repository with the role `train`"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_reason(tmp_path, text, message):
    (tmp_path / "mine.tsv").write_text(text)
    with pytest.raises(MidspanError, match=message):
        read_manifest(tmp_path / "mine.tsv")
