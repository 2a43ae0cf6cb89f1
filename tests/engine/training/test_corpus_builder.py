import json
import lzma
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

from midspan.cli.main import midspan
from midspan.core.errors import MidspanError
from midspan.engine.training.corpus_builder import CorpusBuilder, Repository, Role
from midspan.engine.training.corpus_selection import BenchmarkLines
from midspan.engine.training.documents import read_documents
from tests.engine.training.histories import commit, git, source


@pytest.fixture
def repositories(tmp_path):
    """Each has a commit that renames a variable, and one more after the pinned one."""

    def make(name, role, files):
        folder = tmp_path / "host" / name
        commit(folder, files | {"main.py": source(f"old_{role}")})
        pinned = commit(folder, {"main.py": source(f"old_{role}").replace("width", "height", 3)})
        commit(folder, {"later.py": source("later")})
        return Repository(name, pinned, "MIT", role)

    training_files = {
        "lib/größe.go": source("size"),
        "copy_a.rs": source("twice"),
        "copy_b.rs": source("twice").replace(" = ", "="),
        "shared.py": source("shared"),
        "answer.py": source("answer"),
        "vendor/theirs.py": source("theirs"),
        "notes.txt": source("notes"),
    }
    return [
        make("ann/boxes", Role.TRAIN, training_files),
        make("bob/tins", Role.TEST, {"shared.py": source("shared")}),
    ]


@pytest.fixture
def builder(tmp_path):
    return CorpusBuilder(
        tmp_path / "corpus",
        tmp_path / "mirrors",
        BenchmarkLines([source("answer")]),
        progress=lambda message, fraction: None,
        host=(tmp_path / "host").as_uri(),
    )


def records(path):
    return [json.loads(line) for line in lzma.decompress(path.read_bytes()).splitlines()]


def test_training_text_has_no_copy_no_benchmark_and_nothing_held_out(builder, repositories):
    report = builder.build(repositories, megabytes=1)
    copy, *others = records(builder.output / "train.jsonl.xz")
    assert copy["path"] in ("copy_a.rs", "copy_b.rs")
    assert [file["path"] for file in others] == ["lib/größe.go", "main.py"]
    expected = {"repo": "ann/boxes", "path": "lib/größe.go", "language": "go"}
    assert others[0] == expected | {"text": source("size")}
    assert report.contaminated_files == 1


def test_a_corpus_that_holds_nothing_out_is_still_known_as_one(builder, repositories):
    builder.build(repositories[:1], megabytes=1)
    assert {file.repo for file in read_documents([builder.output])} == {"ann/boxes"}


def test_a_held_out_tree_is_at_its_commit_and_keeps_its_history_alone(builder, repositories):
    builder.build(repositories, megabytes=1)
    builder.mirrors.rename(builder.mirrors.with_name("gone"))
    [tree] = (builder.output / "heldout").glob("*/*")
    assert tree == builder.output / "heldout/test/bob+tins"
    assert {path.name for path in tree.glob("*.py")} == {"main.py", "shared.py"}
    assert git(tree, "rev-list", "--count", "HEAD") == "2"


def test_a_second_build_needs_no_host_and_writes_the_same_bytes(builder, repositories, tmp_path):
    builder.build(repositories, megabytes=1)
    first = {path: path.read_bytes() for path in builder.output.glob("*.xz")}
    for path in first:
        path.unlink()
    replace(builder, host=(tmp_path / "nowhere").as_uri()).build(repositories, megabytes=1)
    assert len(first) == 1
    assert {path: path.read_bytes() for path in builder.output.glob("*.xz")} == first


def test_a_build_that_git_started_leaves_gits_repository_alone(builder, repositories, monkeypatch):
    own = builder.mirrors.with_name("host") / "bob/tins"
    before = git(own, "rev-parse", "HEAD"), git(own, "ls-files")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(own / ".git"))
        hook.setenv("GIT_INDEX_FILE", str(own / ".git/index"))
        builder.build(repositories, megabytes=1)
    assert (git(own, "rev-parse", "HEAD"), git(own, "ls-files")) == before
    assert git(builder.output / "heldout/test/bob+tins", "rev-list", "--count", "HEAD") == "2"


def test_a_tree_at_another_commit_is_reported_and_left_alone(builder, repositories):
    builder.build(repositories, megabytes=1)
    tree = builder.output / "heldout/test/bob+tins"
    commit(tree, {"mine.py": "x = 1\n"})
    with pytest.raises(MidspanError, match=r"bob\+tins is not at commit"):
        replace(builder, benchmarks=BenchmarkLines([])).build(repositories, megabytes=1)
    assert (tree / "mine.py").exists()
    assert len(records(builder.output / "train.jsonl.xz")) == 3


@pytest.mark.parametrize("role", [Role.TRAIN, Role.CALIBRATION])
def test_a_tree_that_has_lost_its_role_is_reported_before_any_change(builder, repositories, role):
    builder.build(repositories, megabytes=1)
    before = set(builder.output.glob("*/*/*")), records(builder.output / "train.jsonl.xz")
    with pytest.raises(MidspanError, match=r"does not hold out .*test/bob\+tins"):
        builder.build([repositories[0], replace(repositories[1], role=role)], megabytes=1)
    assert (set(builder.output.glob("*/*/*")), records(builder.output / "train.jsonl.xz")) == before


def test_every_repository_that_is_gone_is_named_and_nothing_is_written(builder, repositories):
    training, held_out = repositories
    gone = [replace(training, name="ann/gone"), replace(held_out, commit="a" * 40)]
    with pytest.raises(MidspanError, match=r"cannot fetch ann/gone, bob/tins\."):
        builder.build([training, *gone], megabytes=1)
    assert not list(builder.output.iterdir())


def test_the_command_builds_from_mirrors_and_checks_every_benchmark(repositories, tmp_path):
    rows = ["repository commit licence role"]
    for each in repositories:
        shutil.copytree(tmp_path / "host" / each.name, tmp_path / "mirrors" / each.folder_name)
        rows.append(f"{each.name} {each.commit} {each.licence} {each.role}")
    (tmp_path / "mine.tsv").write_text("\n".join(rows))
    flags = [f"--manifest={tmp_path / 'mine.tsv'}", f"--mirrors={tmp_path / 'mirrors'}"]
    for word in ("answer", "size"):
        task = {"task_id": word, "prompt": "", "canonical_solution": "", "suffix": source(word)}
        (tmp_path / word).write_text(json.dumps(task))
        flags.append(f"--benchmarks={tmp_path / word}")
    result = CliRunner().invoke(midspan, ["corpus", str(tmp_path / "corpus"), *flags])
    assert result.exit_code == 0, result.output
    assert "shared lines with a benchmark: 2" in result.stdout
    assert len(records(tmp_path / "corpus/train.jsonl.xz")) == 2
