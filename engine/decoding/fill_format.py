"""The prompt that a filling adapter is trained on. Training and inference both build it here.

    [FILE path snippet]... FILE path far SUFFIX suffix RESUME near [TAIL tail HOLE] line -> rest END

`far`, `near` and `line` are one text, cut in three, so typing and Enter only append. With a tail,
the model writes the whole rest of the line, tail included, and so no token is cut at the cursor.
"""

from dataclasses import dataclass

from midspan.engine.models.causal_adapter import FillMarkers
from midspan.engine.models.vocabulary import Vocabulary

MAX_PATH_TOKENS = 24
MAX_TAIL_TOKENS = 24


@dataclass(frozen=True)
class FillFormat:
    """Texts are `plain`, and cut only at the end of a line of code.

    So each starts with a line break, which the tokenizer joins to the indentation after it.
    """

    vocabulary: Vocabulary
    markers: FillMarkers

    def file(self, path: str, text: str = "") -> list[int]:
        encode = self.vocabulary.encode
        return [self.markers.file, *encode(path)[-MAX_PATH_TOKENS:], *encode(text)]

    def suffix(self, text: str, max_tokens: int) -> list[int]:
        tokens = self.vocabulary.encode(text)[:max_tokens]
        return [self.markers.suffix, *tokens, self.markers.resume]

    def tail(self, text: str) -> list[int]:
        tokens = self.vocabulary.encode(text.rstrip())[:MAX_TAIL_TOKENS]
        return [self.markers.tail, *tokens, self.markers.hole] if tokens else []
