import pytest

from tests.lsp.editor import INVOKED, Editor


@pytest.fixture
def launch(tmp_path):
    """Starts servers that are not yet initialized, and ends them after the test."""
    editors = []

    def launch(*args, **kwargs):
        editors.append(Editor(tmp_path, *args, **kwargs))
        return editors[-1]

    yield launch
    for editor in editors:
        editor.stop()


@pytest.fixture
def start(launch):
    def start(*script, env=None, encoding="utf-16", **settings):
        editor = launch(script, env)
        editor.initialize(settings, encoding)
        return editor

    return start


@pytest.fixture(scope="module")
def module_editor(request, tmp_path_factory):
    """One server for a whole file, with that file's SCRIPT: starting one takes a second."""
    editor = Editor(tmp_path_factory.mktemp("home"), request.module.SCRIPT)
    editor.initialize()
    yield editor
    editor.stop()


@pytest.fixture
def editor(module_editor, request):
    """That server, ready, with nothing remembered, no prefetch and an empty record of calls."""
    editor = module_editor
    editor.configure(prefetch=False, exclude=[f"unique-{abs(hash(request.node.nodeid))}"])
    # The answer comes only once the last test's call has ended, and has recorded that.
    editor.open("warm.txt", "|", "plaintext").items(INVOKED)
    editor.open("warm.txt", "|", "plaintext")  # Opening it again stops the prefill that follows.
    editor.wait_until("ready")
    (editor.home / "calls.jsonl").write_text("")
    return editor
