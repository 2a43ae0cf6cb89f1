"""Text to token ids and back, for byte-level BPE tokenizers."""

import json
from bisect import bisect_left
from collections.abc import Iterable
from itertools import takewhile

from tokenizers import Tokenizer

from midspan.core.errors import MidspanError


class Vocabulary:
    """A tokenizer that treats all text as text: a file that spells `[MASK]` holds no mask."""

    def __init__(self, tokenizer_json: str, size: int) -> None:
        """`size` is the model's vocabulary, which may be padded beyond the tokenizer's."""
        spec = json.loads(tokenizer_json)
        if spec["model"]["type"] != "BPE" or (spec["decoder"] or {}).get("type") != "ByteLevel":
            raise MidspanError("only byte-level BPE tokenizers are supported")
        added = {token["id"]: token for token in spec["added_tokens"]}
        for token in added.values():
            token["special"] = not token["content"].isspace()
        self._tokenizer = Tokenizer.from_str(
            json.dumps(spec | {"truncation": None, "padding": None})
        )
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

        self._by_piece = sorted(range(size), key=self.pieces.__getitem__)
        self.control_ids = [i for i, piece in enumerate(self.pieces) if not piece]
        self.line_break_ids = frozenset(
            i for i, piece in enumerate(self.pieces) if b"\n" in piece or b"\r" in piece
        )
        [self.newline_id] = self.encode("\n")

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def spell(self, ids: Iterable[int]) -> bytes:
        """The bytes of `ids`, up to the first control token."""
        return b"".join(takewhile(bool, (self.pieces[i] for i in ids)))

    def starting_with(self, start: bytes) -> list[int]:
        """The tokens whose bytes begin with `start`."""
        first, stop = (
            bisect_left(self._by_piece, bound, key=self.pieces.__getitem__)
            for bound in (start, start + b"\xff\xff")
        )
        return self._by_piece[first:stop]


def byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE spells each unprintable byte as a code point from 256 up. This undoes it."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return dict(enumerate(unprintable, start=256))
