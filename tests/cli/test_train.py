import pytest
from click.testing import CliRunner

from midspan.cli import train
from midspan.core.errors import MidspanError
from midspan.engine.training.drafting import Score
from midspan.engine.training.run import Report
from tests.engine.tiny import CODE


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("midspan.cli.train.keep_freed_memory", lambda: None)
    (tmp_path / "__init__.py").write_text('"""A package."""\n')
    for name in "abc":
        (tmp_path / f"{name}.py").write_text(CODE * 2)
    common = [".", "--model", str(tiny("llama")), "--device", "cpu", "--held-out-holes", "4"]
    return lambda *flags: CliRunner().invoke(
        train.command, [*common, *flags], catch_exceptions=False
    )


def test_a_small_package_is_trained_on_and_compared_and_a_log_hears_of_each_step(run, tmp_path):
    result = run("--holes", "1", "--weight", "python=2", "--objective", "drafting")
    assert result.exit_code == 0, result.output
    assert "before" in result.stdout and "Draft 1 accepted" in result.stdout
    assert str(tmp_path / "midspan-adapter.safetensors") in result.stdout
    steps = [line.split()[0] for line in result.stderr.splitlines()]
    assert steps[steps.index("Starting") :][:5] == [
        "Starting",
        "Finding",
        "Reading",
        "Loading",
        "Scoring",
    ]


def test_a_masked_model_is_refused_with_the_upgrade_step(run, tiny):
    with pytest.raises(MidspanError, match=r"masked model.*--model block-small"):
        run("--model", str(tiny("modernbert")))


def test_the_editors_adapter_is_trained_further_only_when_named(run, tmp_path, monkeypatch):
    output = tmp_path / "midspan-adapter.safetensors"
    run("--holes", "1")
    first = output.read_bytes()
    monkeypatch.setenv("MIDSPAN_ADAPTER", str(output))
    with pytest.raises(MidspanError, match="exists"):
        run("--holes", "1")
    assert output.read_bytes() == first
    run("--holes", "1", "--adapter", output.name)
    assert output.read_bytes() != first


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--minutes", "nan"), ("--minutes", "0"), ("--weight", "python"), ("--weight", "go=nan")],
)
def test_a_bad_value_is_refused_by_its_flag(run, flag, value):
    result = run(flag, value)
    assert result.exit_code == 2
    assert flag in result.stderr


def test_a_log_gets_a_line_for_each_tenth_of_a_run(capsys):
    score = Score(loss=2.0, accepted=[0.5])
    reports = (Report(holes, holes / 40, score, score) for holes in range(10))
    train.follow(reports, lambda message, fraction: None)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.endswith("done")]
    assert lines == ["1 holes, 2% done", "4 holes, 10% done", "8 holes, 20% done"]
