"""The extension's package.json, against the server that it drives."""

import json
import runpy
import subprocess

from tests.editors.rig import REAL_SERVER, REPOSITORY

EXTENSION = REPOSITORY / "editors/vscode"
MANIFEST = json.loads((EXTENSION / "package.json").read_bytes())
SETTINGS = {
    name: setting
    for group in MANIFEST["contributes"]["configuration"]
    for name, setting in group["properties"].items()
}


def test_the_settings_are_the_servers():
    schema = json.loads(subprocess.check_output([*REAL_SERVER, "--print-schema"]))
    with_settings = runpy.run_path(str(EXTENSION / "sync_settings.py"))["with_settings"]
    assert with_settings(MANIFEST, schema) == MANIFEST, "run editors/vscode/sync_settings.py"


def test_a_workspace_cannot_name_a_program_or_a_model():
    for name in ("server_command", "model", "adapter"):
        assert SETTINGS[f"midspan.{name}"]["scope"] == "machine"


def test_the_schema_is_in_a_form_that_vscode_reads():
    assert "$ref" not in json.dumps(SETTINGS)
    per_language = SETTINGS["midspan.languages"]["additionalProperties"]["properties"]
    assert per_language["enabled"]["type"] == "boolean"
    assert all(setting["markdownDescription"] for setting in SETTINGS.values())
