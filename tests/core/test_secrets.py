from pathlib import PurePosixPath, PureWindowsPath

import pytest

from midspan.core.secrets import is_secret

SECRET = """.env .env.local prod.env .ENV .envrc .env~ #.env# server.key server.key.bak tls.pem
id_ed25519 .npmrc .netrc credentials credentials.json client_secret_12.json secrets.prod.yaml
api-keys.txt service-account.json prod.tfvars terraform.tfstate.backup .ssh/config .aws/config
.docker/config.json secrets/db.yaml"""
PUBLIC = """main.py secrets.py credentials.go environment.ts env.py keyboard.json keys.lua
tokenizer.json secretary.txt .env/lib/site.py secrets/rotate.py config.json .gitignore"""


@pytest.mark.parametrize("name", SECRET.split())
def test_secret_files(name):
    assert is_secret(PurePosixPath("/w", name))
    assert is_secret(PureWindowsPath("C:/w", name))


@pytest.mark.parametrize("name", ["", *PUBLIC.split()])
def test_code_about_secrets_is_not_secret(name):
    assert not is_secret(PurePosixPath(name))
