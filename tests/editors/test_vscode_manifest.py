"""The extension's package.json, against the server that it drives."""

import json
import runpy
import subprocess

import pytest

from tests.editors.rig import REAL_SERVER, REPOSITORY, missing
from tests.editors.vscode import NODE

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


CHANGES_QUICK_SUGGESTIONS = """
const [byLanguage, state] = [{ go: "on" }, new Map()];
let globalValue;
const getConfiguration = (_, { languageId } = {}) => ({
  inspect: () => ({ globalValue, globalLanguageValue: byLanguage[languageId] }),
  update: (_, value) => (byLanguage[languageId] = value),
});
const window = { showInformationMessage: (_, button) => button };
require = () => ({ workspace: { getConfiguration }, window, ConfigurationTarget: {} });
BUNDLE
const globalState = { get: (key) => state.get(key), update: (key, value) => state.set(key, value) };
const context = { globalState, extension: { packageJSON: MANIFEST } };
(async () => {
  for (globalValue of [false, { strings: true }]) await settings.offerOwnQuickSuggestions(context);
  console.log(JSON.stringify(byLanguage));
})();
"""


@pytest.mark.editor
def test_a_second_offer_replaces_the_quick_suggestions_that_the_first_copied():
    esbuild = EXTENSION / "node_modules/.bin/esbuild"
    if not (esbuild.exists() and NODE.exists()):
        missing("code-server or editors/vscode/node_modules")
    options = "--bundle", "--external:vscode", "--global-name=settings"
    bundle = subprocess.check_output([esbuild, EXTENSION / "src/settings.ts", *options], text=True)
    script = CHANGES_QUICK_SUGGESTIONS.replace("MANIFEST", json.dumps(MANIFEST))
    printed = subprocess.check_output([NODE], input=script.replace("BUNDLE", bundle), text=True)
    by_language = json.loads(printed)
    assert (by_language["go"], by_language["rust"]) == ("on", {"strings": True})
