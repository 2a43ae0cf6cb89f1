"""Writes the server's settings into package.json. Run it after changing `core/schema.py`."""

import copy
import json
from pathlib import Path
from typing import Any

from midspan.core.schema import WORKSPACE_OFF_ONLY_KEYS, WORKSPACE_TUNABLE_KEYS, Settings

MANIFEST = Path(__file__).with_name("package.json")


def for_vscode(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """A JSON schema as VS Code takes it: no references, and "unset" is absence rather than null."""
    node = dict(node)
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    choices = [choice for choice in node.pop("anyOf", []) if choice != {"type": "null"}]
    if len(choices) == 1:
        return for_vscode(choices[0] | node, definitions)
    if choices:
        node["anyOf"] = [for_vscode(choice, definitions) for choice in choices]
    if "description" in node:
        node["markdownDescription"] = " ".join(node.pop("description").split())
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = for_vscode(node[key], definitions)
    if "properties" in node:
        node["properties"] = {
            name: for_vscode(child, definitions) for name, child in node["properties"].items()
        }
    return {key: value for key, value in node.items() if key != "title" and value is not None}


def with_settings(manifest: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """`manifest`, with its last group of settings made from the server's `schema`."""
    # What a repository's .midspan.toml may not set, its .vscode/settings.json may not either.
    workspace_keys = WORKSPACE_TUNABLE_KEYS | WORKSPACE_OFF_ONLY_KEYS
    settings = {
        f"midspan.{name}": for_vscode(node, schema.get("$defs", {}))
        | {"scope": "window" if name in workspace_keys else "machine", "order": order}
        for order, (name, node) in enumerate(schema["properties"].items())
    }
    manifest = copy.deepcopy(manifest)
    manifest["contributes"]["configuration"][-1]["properties"] = settings
    manifest["capabilities"]["untrustedWorkspaces"]["restrictedConfigurations"] = [
        name for name, setting in settings.items() if setting["scope"] == "window"
    ]
    return manifest


if __name__ == "__main__":
    synced = with_settings(json.loads(MANIFEST.read_bytes()), Settings.model_json_schema())
    MANIFEST.write_text(json.dumps(synced, indent=2) + "\n", encoding="utf-8", newline="\n")
