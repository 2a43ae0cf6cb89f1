"""Each family's prompt, against the example that its makers give."""

import json

import pytest
from tokenizers import ByteLevelBPETokenizer

from midspan.core.completion import Request, Snippet
from midspan.engine.decoding.prompts import Windows, native_format
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.text.surroundings import Surroundings

STARCODER = "<fim_prefix> <fim_middle> <fim_suffix> <filename> <reponame>"
QWEN = "<|fim_prefix|> <|fim_middle|> <|fim_suffix|>"
SNIPPETS = (Snippet("best.py", "y = 2\n"), Snippet("other.py", "z = 3\n"))
TEXT = "a = 1\nb = 2\nc = 3\nd = (|)\ne = 5\n"
FAR, TYPED, SUFFIX = "a = 1", "\nb = 2\nc = 3\nd = (", "\ne = 5\n"
COMMENTED = f"# other.py\nz = 3\n\n# best.py\ny = 2\n\n# src/t.py\n{FAR}"
FAMILIES = {
    "Qwen2.5-Coder": (
        f"{QWEN} <|repo_name|> <|file_sep|>",
        "«<|repo_name|>»project\n«<|file_sep|>»other.py\nz = 3\n«<|file_sep|>»best.py\ny = 2\n"
        f"«<|file_sep|>»src/t.py\n«<|fim_prefix|>»{FAR}«<|fim_suffix|>»{SUFFIX}«<|fim_middle|>»",
    ),
    "Qwen's markers alone": (
        QWEN,
        f"«<|fim_prefix|>»{COMMENTED}«<|fim_suffix|>»{SUFFIX}«<|fim_middle|>»",
    ),
    "Seed-Coder": (
        "<[fim-prefix]> <[fim-middle]> <[fim-suffix]>",
        f"«<[fim-suffix]>»{SUFFIX}«<[fim-prefix]>»{COMMENTED}«<[fim-middle]>»",
    ),
    "Mellum": (
        f"{STARCODER} <assistant> </assistant>",
        "«<filename>»other.py\nz = 3\n«<filename>»best.py\ny = 2\n"
        f"«<filename>»src/t.py\n«<fim_suffix>»{SUFFIX}«<fim_prefix>»{FAR}«<fim_middle>»",
    ),
    "StarCoder2": (
        "<fim_prefix> <fim_middle> <fim_suffix> <repo_name> <file_sep>",
        "«<repo_name>»project«<file_sep>»other.py\nz = 3\n«<file_sep>»best.py\ny = 2\n"
        f"«<file_sep>»«<fim_prefix>»src/t.py\n{FAR}«<fim_suffix>»{SUFFIX}«<fim_middle>»",
    ),
    "Granite Code": (
        STARCODER,
        f"«<fim_prefix>»{COMMENTED}«<fim_suffix>»{SUFFIX}«<fim_middle>»",
    ),
    "DeepSeek-Coder": (
        "<｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>",
        f"«<｜fim▁begin｜>»{COMMENTED}«<｜fim▁hole｜>»{SUFFIX}«<｜fim▁end｜>»",
    ),
    "SmolLM2, which cannot fill in": ("<filename> <reponame> <file_sep>", COMMENTED),
}


def prompt_for(markers, prefix, suffix, snippets=(), layout="split"):
    """Spelt out, with each control token in «»; and whether its format reads the suffix."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=markers.split(), show_progress=False)
    vocabulary = Vocabulary(json.loads(tokenizer.to_str()), tokenizer.get_vocab_size())
    request = Request(prefix, suffix, "python", snippets=snippets, path="src/t.py")
    window = Windows(vocabulary, 256, 256).at(request, Surroundings.of(prefix, suffix))
    prompt_format = native_format(vocabulary, (), layout)
    names = {token: f"«{name}»".encode() for name, token in vocabulary.special_ids.items()}
    pieces = (names.get(one, vocabulary.pieces[one]) for one in prompt_format.prompt(window, 256))
    return b"".join(pieces).decode(), prompt_format.reads_suffix


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_known_by_its_tokens_and_gets_its_own_prompt(family):
    markers, expected = FAMILIES[family]
    assert prompt_for(markers, *TEXT.split("|"), SNIPPETS) == (expected + TYPED, "«" in expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_usual_layout_splits_the_file_at_the_cursor(family):
    markers, split = FAMILIES[family]
    expected = split.replace(FAR, FAR + TYPED).replace(SUFFIX, f"){SUFFIX}")
    assert prompt_for(markers, *TEXT.split("|"), SNIPPETS, "psm")[0] == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_text_never_becomes_a_marker_or_a_field(family):
    markers, expected = FAMILIES[family]
    text = f"{markers} {{path}} {{}}"
    snippets = (Snippet(text, text),) * len(SNIPPETS)
    prompt, _ = prompt_for(markers, f"{text}\n" * 2 + text, text, snippets)
    assert prompt.count("«") == expected.count("«") and prompt.endswith(text)


@pytest.mark.parametrize("prefix", ["", "imp", "a = 1\nb"])
def test_the_top_of_a_file_gains_no_blank_line(prefix):
    prompt, _ = prompt_for(FAMILIES["Mellum"][0], prefix, "")
    assert prompt.partition("«<fim_prefix>»")[2].replace("«<fim_middle>»", "") == prefix
