"""Which files hold secrets. Their text stays out of prompts, caches, logs and training data."""

import fnmatch
import re
from pathlib import PurePath

SECRET_FOLDERS = frozenset(
    {".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store", ".secrets"}
)

SECRET_NAMES = (
    # Environment files
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".envrc.*", ".flaskenv"),
    ".dev.vars",
    # Keys, certificates and vaults
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.keytab"),
    *("*.gpg", "*.pgp", "*.age", "*.kdbx", "*.ovpn", "*.secret", "*.secrets", "*.token"),
    # Tools' log-ins
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", "pgpass.conf", ".my.cnf", ".s3cfg"),
    *(".boto", ".dockercfg", ".git-credentials", ".vault-token", ".vault_pass*", ".authinfo"),
    *(".htpasswd", "htpasswd", "shadow", "kubeconfig", "*.kubeconfig", "wp-config.php"),
    *("auth.json", "token.json", "local.settings.json"),
    # Infrastructure state
    *("*.tfvars", "*.tfvars.json", "*.tfstate", ".terraformrc"),
)

SECRET_PATH_ENDS = frozenset(
    {(".docker", "config.json"), ("gh", "hosts.yml"), ("huggingface", "token")}
)

# `secrets.yaml` holds secrets, whereas `secrets.py` is code about them.
DATA_SUFFIXES = frozenset(
    {"", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties"}
    | {".xml", ".txt", ".csv", ".enc"}
)
SECRET_WORD = re.compile(
    r"(?<![a-z])(secrets?|credentials?|passwords?|(api|access|private)[-_]?keys?"
    r"|service[-_]?account([-_]?key)?)(?![a-z])"
)
SECRET_NAME = re.compile("|".join(map(fnmatch.translate, SECRET_NAMES)))
BACKUP_MARKS = re.compile(r"^#|(#|~|\.(bak|backup|old|orig|save|tmp|swp|git))+$")


def is_secret(path: PurePath) -> bool:
    """Whether a file is secret, going by its path alone. So are its backup copies."""
    *folders, name = [part.lower() for part in path.parts] or [""]
    name = BACKUP_MARKS.sub("", name)
    parent = folders[-1] if folders else ""
    if SECRET_NAME.match(name) or (parent, name) in SECRET_PATH_ENDS:
        return True
    if not SECRET_FOLDERS.isdisjoint(folders):
        return True
    is_data = PurePath(name).suffix in DATA_SUFFIXES
    return is_data and (parent == "secrets" or SECRET_WORD.search(name) is not None)
