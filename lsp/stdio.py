"""The byte streams to and from the editor: keeping them clean, and cutting them into messages."""

import os
import re
import sys
from io import BufferedReader, BufferedWriter

MAX_MESSAGE_BYTES = 128 << 20
MAX_PLAUSIBLE_BYTES = 2 << 30
EXCERPT_BYTES = 4096
BLOCK_BYTES = 1 << 16

LENGTH_HEADER = re.compile(rb"content-length[ \t]*:[ \t]*(\d{1,30})[ \t]*\r?\n", re.IGNORECASE)
# Not anchored at the start: after a length that was too short, the rest of that body comes first.
CONTENT_LENGTH = re.compile(LENGTH_HEADER.pattern + rb"\Z", re.IGNORECASE)
HEADER_BYTES = 128


class Excerpt(bytes):
    """The two ends of a message that is past the limit. They tell what it was."""


def claim_standard_streams() -> tuple[BufferedReader, BufferedWriter]:
    """Take stdin and stdout for the protocol alone. Whatever else prints goes to stderr."""
    from_editor, to_editor = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return os.fdopen(from_editor, "rb"), os.fdopen(to_editor, "wb")


def read_message(stream: BufferedReader) -> bytes | None:
    """The next message's body, or None at the end. Anything between messages is skipped."""
    length = _read_headers(stream)
    if length is None:
        return None
    if length > MAX_PLAUSIBLE_BYTES:
        # Waiting for so many bytes would swallow every later message.
        return Excerpt(LENGTH_HEADER.split(stream.peek()[:EXCERPT_BYTES])[0])
    if length > MAX_MESSAGE_BYTES:
        return Excerpt(_skip_body(stream, length))
    body = stream.read(length)
    return body if len(body) == length else None


def _read_headers(stream: BufferedReader) -> int | None:
    length = None
    line_end = b""
    while block := stream.readline(BLOCK_BYTES):
        line_end = (line_end + block)[-HEADER_BYTES:]
        if not line_end.endswith(b"\n"):
            continue
        if match := CONTENT_LENGTH.search(line_end):
            length = int(match[1])
        elif length is not None and not line_end.strip():
            return length
        line_end = b""
    return None


def _skip_body(stream: BufferedReader, length: int) -> bytes:
    head = stream.read(EXCERPT_BYTES)
    left = length - 2 * EXCERPT_BYTES
    while left and (block := stream.read(min(left, BLOCK_BYTES))):
        left -= len(block)
    return head + b"\n" + stream.read(EXCERPT_BYTES)
