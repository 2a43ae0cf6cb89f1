"""Finding credentials in a text, so that they reach no other file and no server.

Kingfisher's rules know the providers' tokens. Those here find what has no shape of its own: a
password is one only by the name that it is given.
"""

import re
from collections.abc import Iterator
from functools import cache

from kingfisher_sdk import Rules, Scanner

from midspan.core.source_text import with_lf

# In other languages, an unquoted value is an expression.
BARE_VALUE_LANGUAGES = frozenset(
    {"", "dockerfile", "dotenv", "ini", "java-properties", "makefile", "markdown", "plaintext"}
    | {"bat", "conf", "config", "dockercompose", "dosbatch", "dosini", "jproperties", "nginx"}
    | {"properties", "shellscript", "systemd", "toml", "xml", "yaml"}
)
SECRET_NAME = re.compile(
    r"pass(?:w(?:or)?d|phrase|(?<!bypass)(?<!compass))|pwd|_pw\b|secret|token|key|credential"
    r"|auth|salt|identified by"
)
# What follows that word: the name's rest, a type, an operator, and a quoted or a bare value.
ASSIGNMENT = re.compile(
    r"""(?P<rest>[\w.-]{0,40}) \\?["']? [\])]{0,2}
    (?P<operator> (?: [ \t]*:[ \t]*[\w&'\[\]<>|?.\ ]{1,40}? | (?:\[\w*\])? (?:[ \t]+\w+(?=[ \t]))?
                    | \s*\{\s*get;[\w;\s]{0,30}\} ) [ \t]*(?:(?:[:?!=]|\|\||\?\?)?==?>?|<-)
        | [ \t]*(?:[:,(>]|\|\||\?\?) | \ or | (?=[ \t{]|\s+value:) | (?<!["'])(?<!pass)(?=\n) )
    (?: \s*(?:-?["']?\b(?:value|default)["']?\s*[:=]\s*)?
        (?: (?:[\w.:\[\]\ ]{0,20}(?i:str|byte|from|secret|some)[\w\]]{0,20})?\(\s* | \\\s+ | \{
          | [\w.$]{1,40} (?:[(\[]["'][\w.]{1,40}["'][)\]])? \ (?:\|\||\?[?:]|or)\ (?=["']) )?
        [a-zA-Z@\#]{0,3} \\?(?P<quote>["'`]) (?:(?P=quote){2}\n?)?
        (?P<quoted>(?:\\.|(?!(?P=quote)).){1,256})
      | (?<![,(]) (?: \s*value: | [ \t]*[|>][-+]?\n | (?<=:)\n(?=[ \t]+\S*[^\s:](?:\n|\Z)) )?
        [ \t]*(?P<bare>[^\s"'`;<]{1,64}) )""",
    re.VERBOSE,
)
# `TOKEN_PROD` is a token, whereas `TOKEN_URL` is only about one.
VARIANT = re.compile(r"(?i)s?[_.-]?(\d*|admin|base|dev\w*|live|local|prod\w*|stag\w*|test|value)")
KEY_KIND = re.compile(
    r"api|access|app|auth|client|encryption|hmac|jwt|licen[cs]e|master|private|secret|sign"
)
# A comma assigns only among a call's arguments, as in `getenv("DB_PASSWORD", "…")`.
IN_CALL = re.compile(r"\w\([^()\[\]{}]*\Z")
GETTER = re.compile(r"\b(expect|get|read)\w*\Z")
# The rest of a name's line, with the indented lines under a bracket that ends it.
STATEMENT = re.compile(r"""(?m).{0,300}?(?:[(\[{](?: +[#/].*)?(?:\n[ \t]+["'#/].*){1,20}|$)""")
WHOLE_VALUE = re.compile(r"""(?m)(?<=["'`\[:=\s])(?<!::)[\w!@#$%^&*+-]{8,128}(?=["'`\]}]|;?$)""")
# Digits among letters, or a digit with a symbol, tell a password from a word or a name.
PASSWORD_LIKE = re.compile(
    r"(?=.*[a-zA-Z]{2})(?!0x|[$@#&*%])(?=.*\d.*[!@#&*]|.*[!@#&*].*\d|.*\d[a-z]+\d+[a-z])"
)
LOG_INS = (
    re.compile(r"""://[^\s:/@"'`]{0,128}:(?!\d+/)([^\s@"'`]{1,256})@"""),
    re.compile(r"""curl .{0,200}?(?<= )(?:-u|--user) ["']?[^\s:]{1,64}:([^\s"']+)"""),
    re.compile(r"""(?:mysql.{0,200}? -p|(?:sshpass|login).{0,200}? -p )["']?([^\s"']+)"""),
    re.compile(r"://(\w{20,128})@"),
    re.compile(r"@(tcp)\("),  # Go's form of a database's URL.
    re.compile(r"B(?:earer|asic) (?=\S{0,256}[\d=])([\w.~+/=-]{8,})"),
    # Kingfisher reports the id of an AWS key only where its secret is near.
    re.compile(r"(A[KS]IA[A-Z0-9]{16})"),
)
PLACEHOLDER = re.compile(
    r"\$[({]|\$[A-Za-z_]+$|[#{]?\{.*\}|%[(sv]|[<\[].*[>\]]$|\W*$|[A-Z]+(_[A-Z]+)+$"
    r"|(?i:true|false|none|null|string|include|omit|same-origin|read|write)$"
    r"|,? |\)[.,;)]"  # The quote before these ends a prompt, as in `input("Password: ")`.
)
LONG_RUN = re.compile(r"[\w+/=-]{16}", re.ASCII)
KEY_LENGTH_RUN = re.compile(r"[^\w+/=-]([\w+/=-]{32,})", re.ASCII)
SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
LINE = re.compile(r"([^\r\n]*)(\r\n?|\n|\Z)")


def without_credentials(text: str, language: str = "") -> str:
    """`text` with each line emptied that holds a credential. A mark there would get suggested."""
    if not (numbers := credential_lines(text, language)):
        return text
    lines = enumerate(LINE.findall(text))
    return "".join(end if number in numbers else line + end for number, (line, end) in lines)


def credential_lines(text: str, language: str = "") -> set[int]:
    """Lines count from 0. The first call may wait for `scanner`, so keep it off an event loop."""
    text = with_lf(text).replace("\0", " ").encode(errors="replace").decode()
    numbers, line, counted = set(), 0, 0
    for offset in sorted([*_named_values(text, language), *_nameless_values(text)]):
        line, counted = line + text.count("\n", counted, offset), offset
        numbers.add(line)
    # No provider's token is shorter, so a few plain lines never wait for the rules to load.
    for finding in scanner().scan(text) if LONG_RUN.search(text) else ():
        numbers.update(range(finding.location["line"] - 1, finding.location["end_line"]))
    return numbers


@cache
def scanner() -> Scanner:
    """It never uses the network. The rules load in 0.6 s, or in 7 s the first time on a machine."""
    return Scanner(Rules(confidence="low"), base64=False)


def _named_values(text: str, language: str) -> Iterator[int]:
    """The offsets of the values that are assigned to a name such as `DB_PASSWORD`."""
    # `lower` would lengthen `İ`, and shift the offsets.
    lower = text.replace("İ", "i").lower()
    for name in SECRET_NAME.finditer(lower):
        yield from _password_like_values(text, name.end())
        if not (found := ASSIGNMENT.match(text, name.end())):
            continue
        group = "quoted" if found["quoted"] else "bare"
        value, before = found[group], text[max(0, name.start() - 60) : name.start()]
        is_vague = not VARIANT.fullmatch(found["rest"]) or name[0] in ("auth", "salt")
        is_vague |= found["operator"] == "," and not IN_CALL.search(before)
        is_vague |= found["operator"] == "(" and bool(GETTER.search(before))
        if is_vague or (name[0] == "key" and not KEY_KIND.search(before[-12:].lower())):
            has_digit = name[0] in ("password", "secret") and re.fullmatch(r"\S{5,}\d\W*", value)
            is_secret = bool(has_digit) or _is_random(value, max_syllable_chars=4)
        else:
            may_be_phrase = name[0] not in ("key", "token")
            is_secret = len(value) >= 4 and (may_be_phrase or " " not in value)
        if (
            is_secret
            and (group == "quoted" or _is_literal(found, before, language))
            and not (PLACEHOLDER.match(value) or (before + name[0]).lower().endswith(value.lower()))
        ):
            yield found.start(group)


def _password_like_values(text: str, name_end: int) -> Iterator[int]:
    """The offsets of such values in the rest of a name's statement, whatever its syntax."""
    statement = STATEMENT.match(text, name_end)
    values = WHOLE_VALUE.finditer(text, *statement.span()) if statement else ()
    return (one.start() for one in values if PASSWORD_LIKE.match(one[0]))


def _is_literal(found: re.Match[str], before: str, language: str) -> bool:
    """Whether an unquoted value is text, as in a data file, a command or a connection string."""
    operator = found.string[found.end("rest") : found.start("bare")]
    if _is_random(found["bare"], max_syllable_chars=2.8):
        return True
    if language.partition(".")[0] in BARE_VALUE_LANGUAGES:
        return bool(operator.strip() or re.search(r"(--|^(ENV|ARG) )\S*\Z", before, re.MULTILINE))
    in_string = re.search(
        r"""(([;?&"'`]|=[\w. ]*;? )[\w.-]*|(^|export )[A-Z_]*)\Z""", before, re.MULTILINE
    )
    return operator == "=" and bool(in_string)


def _nameless_values(text: str) -> Iterator[int]:
    """The offsets of passwords in URLs, headers and commands, and of long random strings."""
    for pattern in LOG_INS:
        yield from (one.start() for one in pattern.finditer(text) if not PLACEHOLDER.match(one[1]))
    for run in KEY_LENGTH_RUN.finditer(f" {text}"):
        is_digest = run[1] in (run[1].lower(), run[1].upper())
        if not is_digest and _is_random(run[1], max_syllable_chars=2.5):
            yield run.start()


def _is_random(value: str, max_syllable_chars: float) -> bool:
    """Words make long runs of letters, whereas chance keeps changing case or brings a digit."""
    syllables = SYLLABLE.findall(value)
    chars = sum(map(len, syllables))
    is_token = chars >= 16 and not re.search(r"[\s(\[]", value)
    return is_token and chars <= max_syllable_chars * len(syllables)
