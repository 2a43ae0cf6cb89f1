"""Text to token ids and back, for byte-level BPE tokenizers."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain, repeat, takewhile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from midspan.core.errors import MidspanError

NEVER, LINE_BREAK, STOP, EXPAND, BLANK = 1, 2, 4, 8, 16
"""Kinds of token. They have no probability, end a line, end an answer, split a mask in two, and
end a line without adding code to it."""
REMEMBERED_LINES, REMEMBERED_TEXTS = 16384, 64
LINE_THEN_BREAKS = re.compile(r".*\n(?:\s*\n)?|.+")
"""Cuts `a\\n\\n  b` before `  b`, where Qwen's tokens part too."""
BREAKS_THEN_LINE = re.compile(r"\s*\S(?:.*\S)?|\s+")
"""Cuts it after `a`, as GPT-2's and SmolLM2's do."""


class Vocabulary:
    """A tokenizer that treats all text as text: a file that spells `[MASK]` holds no mask."""

    def __init__(self, spec: dict[str, Any], size: int) -> None:
        """`spec` is a tokenizer.json. `size` is the model's vocabulary, which may be padded."""
        if spec["model"]["type"] != "BPE" or (spec["decoder"] or {}).get("type") != "ByteLevel":
            raise MidspanError("only byte-level BPE tokenizers are supported")
        added = {token["id"]: token for token in spec["added_tokens"]}
        for token in added.values():
            token["special"] = not token["content"].isspace()
        self.special_ids = {token["content"]: i for i, token in added.items() if token["special"]}
        text = json.dumps(spec | {"truncation": None, "padding": None})
        try:
            self._tokenizer = Tokenizer.from_str(text)
        except Exception as error:  # The library has no narrower class.
            raise ValueError(f"in its tokenizer, {error}") from error
        self._tokenizer.encode_special_tokens = True

        self.pieces = [b""] * size
        """The bytes of each token. Control tokens and unused ids have none."""
        to_latin1 = byte_level_alphabet()
        for spelling, token_id in spec["model"]["vocab"].items():
            if token_id not in added:
                self.pieces[token_id] = spelling.translate(to_latin1).encode("latin-1")
        for token_id, token in added.items():
            if not token["special"]:
                self.pieces[token_id] = token["content"].encode()
        names = {token: name.encode() for name, token in self.special_ids.items()}
        self._shown_pieces = [x or names.get(i, b"<%d>" % i) for i, x in enumerate(self.pieces)]

        by_piece = sorted(range(size), key=self.pieces.__getitem__)
        self._sorted_pieces = [self.pieces[token] for token in by_piece]
        self.ranks = sorted(range(size), key=by_piece.__getitem__)
        """Each token's place when sorted by its bytes."""
        self.textless_ids = frozenset(i for i, piece in enumerate(self.pieces) if not piece)
        self.line_break_ids = frozenset(
            i for i, piece in enumerate(self.pieces) if b"\n" in piece or b"\r" in piece
        )
        self.line_end_ids = self.line_break_ids | self.textless_ids
        [self.newline_id] = self.encode("\n")
        codes = {i: self.pieces[i].rstrip() for i in sorted(self.line_end_ids, reverse=True)}
        self.blank_ids = frozenset(i for i in self.line_break_ids if not codes[i])
        plain_ids = {code: i for i, code in codes.items()} | {b"": self.newline_id}
        self.plain_line_ends = {i: plain_ids[code] for i, code in codes.items()}
        """One token for all that end a line with the same code, such as `)\\n` and `)\\n\\n`."""
        wanted = set(codes.values()) - {b""}
        code_ids = {piece: i for i, piece in enumerate(self.pieces) if piece in wanted}
        self.without_break = {i: code_ids[code] for i, code in codes.items() if code in code_ids}
        """From `)\\n` to `)`. Most of Qwen's line breaks share a token with the code before."""
        self.encode_draft = lru_cache(REMEMBERED_LINES)(lambda text, salt: (*self.encode(text),))
        """For lines and their pieces, most of which come again at the next key. Cached by salt."""
        self.encode_lines = lru_cache(REMEMBERED_TEXTS)(self._encode_lines)
        [(_, (_, first_end)), *_] = self._tokenizer.pre_tokenizer.pre_tokenize_str("{\n  x")
        self.breaks_end_lines = first_end > 1
        """Whether a line break is joined to the code before it, and not to the indentation."""
        self._space_joins_word = self.pieces[self.encode("    value")[-1]].startswith(b" ")

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def _encode_lines(self, text: str, salt: str) -> tuple[int, ...]:
        """As `encode`, but a line that came lately is not tokenised again."""
        lines = (LINE_THEN_BREAKS if self.breaks_end_lines else BREAKS_THEN_LINE).findall(text)
        return tuple(chain.from_iterable(map(self.encode_draft, lines, repeat(salt))))

    def encode_typed(self, text: str, salt: str) -> tuple[int, ...]:
        """Text that will go on. Most tokenizers leave the last space of a run to the next word."""
        if text.endswith("  ") and self._space_joins_word:
            return self.encode_lines(text[:-1], salt) + self.encode_draft(" ", salt)
        return self.encode_lines(text, salt)

    def spell(self, ids: Iterable[int]) -> bytes:
        """The bytes of `ids`, up to the first control token."""
        return b"".join(takewhile(bool, map(self.pieces.__getitem__, ids)))

    def shown(self, ids: Iterable[int]) -> str:
        """For people to read: control tokens go by their names."""
        return b"".join(map(self._shown_pieces.__getitem__, ids)).decode(errors="replace")

    def ranks_starting_with(self, start: bytes) -> range:
        """The ranks of the tokens whose bytes begin with `start`."""
        bounds = start, start + b"\xff\xff"
        return range(*(bisect_left(self._sorted_pieces, bound) for bound in bounds))


def read_tokenizer(folder: Path, tokenizer_config: Mapping[str, Any]) -> dict[str, Any]:
    """The folder's tokenizer.json. Dream has none, so it is built from Qwen2's rules."""
    if (path := folder / "tokenizer.json").is_file():
        return dict(json.loads(path.read_bytes()))

    from transformers import Qwen2Tokenizer

    lines = (folder / "merges.txt").read_text(encoding="utf-8").splitlines()
    merges: list[Any] = [
        tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")
    ]
    vocab = json.loads((folder / "vocab.json").read_bytes())
    spec = dict(json.loads(Qwen2Tokenizer(vocab, merges).backend_tokenizer.to_str()))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spec["added_tokens"] = [
        {"id": int(token_id), "content": token["content"], **flags}
        for token_id, token in tokenizer_config["added_tokens_decoder"].items()
    ]
    return spec


def byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE spells each unprintable byte as a code point from 256 up. This undoes it."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return dict(enumerate(unprintable, start=256))
