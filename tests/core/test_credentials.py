"""Which lines hold a credential."""

import time

import pytest

from midspan.core.credentials import credential_lines, without_credentials
from tests.core.made_up_credentials import leaked, made_up_credentials


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("seed", range(3))
def test_a_credentials_line_is_emptied_and_the_others_stay(seed, line_end):
    missed = []
    for one in made_up_credentials(seed):
        text = f"above = 'İİİé\ud83d'\n{one.text}\nbelow = 2".replace("\n", line_end)
        clean = without_credentials(text, one.language)
        missed += leaked([one], clean)
        lines, kept = text.split(line_end), clean.split(line_end)
        assert all(new in (old, "") for old, new in zip(lines, kept, strict=True))
        assert (kept[0], kept[-1]) == (lines[0], lines[-1])
    assert missed == []


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("python", "connect(user=user, password=password)"),
        ("python", "password = read_password(prompt)"),
        ("python", 'token = os.environ["MAIL_TOKEN"]'),
        ("python", 'url = f"postgres://{user}:{password}@{host}/shop"'),
        ("python", 'api_key = os.getenv("OPENAI_API_KEY")'),
        ("python", 'log_in(name="ann", password="password")'),
        ("python", 'pad_token = "<pad>"'),
        ("python", 'key = "created_at"'),
        ("python", 'TOKEN_URL = "https://shop.example/oauth/token"'),
        ("java", 'password = "".equals(given) ? null : given;'),
        ("python", 'author = "Ann Lee"'),
        ("python", f'commit = "{"3f2a9c1b7e" * 4}"'),
        ("typescript", "interface Login { password: string; token: AccessToken }"),
        ("java", "class AbstractSingletonProxyFactoryBean2Test {}"),
        ("yaml", "password: ${{ secrets.PASSWORD }}"),
        ("shellscript", 'export API_TOKEN="$CI_TOKEN"'),
        ("python", 'fields = ["username", "password", "email"]'),
        ("python", 'context = {\n    "token": token,\n    "theme": theme,\n}'),
        ("python", 'password = getpass("Password: ")'),
        ("python", 'print("Enter password:", end="")'),
        ("python", 'bypass = "cache"'),
        ("python", 'key = hash_password(raw, "pbkdf2_sha256")'),
        ("javascript", '<input type="password" className="field" />'),
        ("javascript", 'fetch(url, { credentials: "include" });'),
        ("go", 'import (\n\t"go/token"\n\t"go/types"\n)'),
        ("shellscript", "mysql -u root -p shop"),
        ("yaml", "secret:\n  name:\n    - shop\ntoken:\n  enabled: true"),
        ("python", "if not token:\n    return"),
        ("markdown", "The password must be long."),
    ],
)
def test_code_about_credentials_is_kept(language, line):
    assert credential_lines(line, language) == set()


@pytest.mark.parametrize(
    "piece", ["password", "token: ", "key=", "key = \n", "://a:", ":a", 'pwd="', "aB1"]
)
def test_no_text_takes_long(piece):
    credential_lines("a" * 20)  # Loads the rules.
    began_s = time.process_time()
    credential_lines(piece * (40_000 // len(piece)))
    assert time.process_time() - began_s < 3


def test_a_yaml_value_on_the_line_below_its_key_is_found():
    assert credential_lines("db:\n  password:\n    correcthorse\n  port: 1\n", "yaml") == {2}
