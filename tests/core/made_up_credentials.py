"""Credentials of many kinds, put together at run time so that no scanner trips on this file."""

import base64
import json
import random
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

BASE62, HEX, BASE32 = ascii_letters + digits, digits + "abcdef", ascii_uppercase + "234567"


class Planted(NamedTuple):
    kind: str
    language: str
    text: str
    secret: str


def made_up_credentials(seed=0):
    rng = random.Random(seed)

    def chars(count, alphabet=BASE62):
        return "".join(rng.choices(alphabet, k=count))

    def word():
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(5))

    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    # Their shape alone must give these away, so they stand beside no telling name.
    tokens = {
        "aws": "AK" + "IA" + chars(16, BASE32),
        "stripe": "sk_" + "live_" + chars(24),
        "github": "gh" + "p_" + chars(36),
        "github fine-grained": "github_" + f"pat_{chars(22)}_{chars(59)}",
        "gitlab": "gl" + "pat-" + chars(20),
        "slack": "xo" + f"xb-{chars(12, digits)}-{chars(12, digits)}-{chars(24)}",
        "slack webhook": "https://hooks.slack"
        + f".com/services/T{chars(10)}/B{chars(10)}/{chars(24)}",
        "google": "AI" + "za" + chars(35),
        "openai": "sk-" + f"proj-{chars(74)}T3Blbk" + f"FJ{chars(74)}",
        "anthropic": "sk-" + f"ant-api03-{chars(93)}AA",
        "hugging face": "hf" + "_" + chars(34, ascii_letters),
        "npm": "np" + "m_" + chars(36),
        "pypi": "py" + "pi-AgEIcHlwaS5vcmc" + chars(70),
        "sendgrid": "S" + f"G.{chars(22)}.{chars(43)}",
        "shopify": "shp" + "at_" + chars(32, HEX),
        "digitalocean": "do" + "p_v1_" + chars(64, HEX),
        "databricks": "da" + "pi" + chars(32, HEX),
        "age": "AGE-SECRET" + "-KEY-1" + chars(58, "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L"),
        "jwt": f"{encoded({'alg': 'HS256', 'typ': 'JWT'})}.{encoded({'sub': chars(20)})}.{chars(43)}",  # noqa: E501
        "unknown provider": chars(48),
    }
    key_block = "-----BEGIN RSA PRIVATE" + " KEY-----\n@@\n-----END RSA PRIVATE" + " KEY-----"
    forms = [
        *((kind, "python", 'client = connect("@@")', token) for kind, token in tokens.items()),
        ("private key", "python", f'PEM = """{key_block}"""', f"{chars(64)}\n{chars(64)}\nabcd=="),
        ("database url", "python", 'URL = "postgres:' + '//shop:@@@db.internal/shop"', word()),
        ("other url", "javascript", 'open("nats:' + '//shop:@@@queue.internal")', word()),
        ("go dsn", "go", 'var dsn = "shop:@@@tcp(db:3306)/shop"', word()),
        ("connection string", "csharp", 'var c = "Server=db;User=sa;Password=@@;";', word()),
        ("query", "python", 'get("https://shop.example/v1?api_key=@@")', word()),
        ("bearer", "javascript", 'fetch(url, { headers: ["Bearer @@"] })', chars(20, HEX) + "7"),
        ("plain password", "python", 'DB_PASSWORD = "@@"', word()),
        ("plain token", "python", "MAIL_TOKEN = '@@'", word()),
        ("passphrase", "ruby", 'passphrase = "@@"', f"{word()} {word()}"),
        ("django", "python", "SECRET_KEY = '@@'", "django-insecure-" + chars(50, BASE62 + "!(#^*")),
        ("hex key", "python", 'MAILGUN_KEY = "@@"', chars(32, HEX)),
        ("inner word", "python", 'TOKEN_FOR_CI = "@@"', chars(24)),
        ("variant", "python", 'MAIL_TOKEN_PROD = "@@"', word()),
        ("inner password", "python", 'PASSWORD_FOR_ANN = "@@"', word() + "42!"),
        ("raw string", "rust", 'let password = r#"@@"#;', word()),
        ("sql", "sql", "CREATE USER shop IDENTIFIED BY '@@';", word()),
        ("annotated", "python", 'api_key: str | None = "@@"', word()),
        ("wrapped", "python", 'CLIENT_SECRET = (\n    "@@"\n)', word()),
        ("default", "python", 'x = os.environ.get("SMTP_PASS", "@@")', word()),
        ("subscript", "python", 'os.environ["API_TOKEN"] = "@@"', word()),
        ("keyword", "python", 'connect(user="shop", password="@@")', word() + "!1"),
        ("fallback", "typescript", 'const s = process.env.JWT_SECRET ?? "@@";', word()),
        ("object", "javascript", "const config = { apiKey: `@@` };", word()),
        ("go", "go", 'const adminPassword string = "@@"', word()),
        ("go bytes", "go", 'var signingKey = []byte("@@")', word()),
        ("rust", "rust", 'const API_KEY: &\'static str = "@@";', word()),
        ("setter", "java", 'class A { { source.setPassword("@@"); } }', word()),
        ("define", "c", '#define WIFI_PASSWORD "@@"', word()),
        ("php", "php", "<?php $c = ['db_pwd' => '@@'];", word()),
        ("export", "shellscript", "export PGPASSWORD=@@", word()),
        ("flag", "shellscript", "mysql --password @@", word()),
        ("env in code", "python", 'ENV = """\nREDIS_PASSWORD=@@\n"""', word()),
        ("flask", "python", 'app.config["SECRET_KEY"] = "@@"', word()),
        ("short name", "python", 'DB_PW = "@@"', word()),
        ("pair", "python", 'get(url, auth=("ann", "@@"))', "P4ss" + word() + "!"),
        ("list", "python", 'API_KEYS = [  # Ours.\n\t"",\n\t"@@",\n]', chars(32, HEX)),
        ("or", "javascript", "const password = process.env.PW || '@@';", word()),
        ("if unset", "ruby", "@password ||= '@@'", word()),
        ("property", "csharp", 'string Password { get; set; } = "@@";', word()),
        ("option", "rust", 'let c = C { password: Some("@@") };', word()),
        ("sized", "c", 'const char password[MAX] PROGMEM = "@@";', word()),
        ("braces", "cpp", 'std::string password{"@@"};', word()),
        ("aligned", "go", 'var dbPassword\tstring = "@@"', word()),
        ("spaced dsn", "go", 'var d = "host=db user=shop password=@@ port=1"', word()),
        ("spaced pairs", "csharp", 'var d = "Server=db; User Id=sa; Password=@@;";', word()),
        ("token as user", "python", 'DSN = "https:' + '//@@@errors.internal/1"', chars(32, HEX)),
        ("curl", "shellscript", "curl -s -u ann:@@ shop.example", word()),
        ("mysql", "shellscript", "mysqldump -uroot -p@@ shop", word()),
        ("login", "shellscript", "docker login -u ann -p @@", word()),
        ("compose", "yaml.docker-compose", "POSTGRES_PASSWORD: @@", word()),
        ("ini", "dosini", "password = @@", word()),
        ("json", "json", '{\n  "accessToken": "@@"\n}', word()),
        ("json in code", "java", 'class B { String s = "{\\"password\\": \\"@@\\"}"; }', word()),
        ("yaml", "yaml", "db:\n  password: @@", word()),
        ("yaml block", "yaml", "client_secret: >-\n  @@", word()),
        ("kubernetes", "yaml", "- name: DB_PASSWORD\n  value: @@", word()),
        ("toml", "toml", "[mail]\napi-key = '@@'", chars(12, ascii_lowercase)),
        ("properties", "properties", "spring.datasource.password = @@", word()),
        ("dockerfile", "dockerfile", "ENV API_TOKEN @@", word()),
        ("xml", "xml", "<password>@@</password>", word()),
        ("xml attribute", "xml", '<add key="ApiToken" value="@@"/>', word()),
    ]
    return [
        Planted(kind, language, form.replace("@@", secret, 1), secret)
        for kind, language, form, secret in forms
    ]


def leaked(planted, text):
    """The kinds of which `text` has any part that is long enough to tell."""
    return [
        one.kind
        for one in planted
        if any(part[-8:] in text for part in one.secret.split() if len(part) > 5)
    ]
