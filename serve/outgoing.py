"""Keeping the credentials in the cursor's own file away from servers."""

from dataclasses import replace

from midspan.core.completion import Request, Snippet
from midspan.core.credentials import credential_lines, without_credentials
from midspan.core.edits.question import EditQuestion
from midspan.core.source_text import with_lf

HOLDS_CREDENTIAL = "the line holds a credential, which is not sent to a server"


def scrubbed(request: Request) -> Request | None:
    """`request` with its credentials' lines emptied, or None if it is about such a line."""
    if request.next_edit and credential_lines(_text_of(request.next_edit), request.language):
        return None
    request = _with_clean_context(request)
    # Both sides are scanned as one text, since a credential may span the cursor.
    prefix, suffix = with_lf(request.prefix), with_lf(request.suffix)
    text, row = prefix + suffix, prefix.count("\n")
    if (clean := without_credentials(text, request.language)) == text:
        return request
    lines, head = clean.split("\n"), prefix.rpartition("\n")[2]
    if lines[row] != text.split("\n")[row]:
        return None
    suffix = "\n".join(lines[row:]).removeprefix(head)
    return replace(request, prefix="\n".join([*lines[:row], head]), suffix=suffix)


def _with_clean_context(request: Request) -> Request:
    """Other files arrive clean, but the outline and some names are cut from this one."""

    def clean(parts: tuple[Snippet, ...]) -> tuple[Snippet, ...]:
        return tuple(
            Snippet(one.name, without_credentials(one.text, request.language)) for one in parts
        )

    if hints := request.hints:
        rows = credential_lines("\n".join(name for name, _ in hints.names))
        names = tuple(one for row, one in enumerate(hints.names) if row not in rows)
        literals = (
            name + end for one in hints.resolutions.values() for name, end in one.names.items()
        )
        resolutions = {} if credential_lines("\n".join(literals)) else dict(hints.resolutions)
        context = hints.context and clean(hints.context)
        hints = replace(hints, names=names, resolutions=resolutions, context=context)
    return replace(request, snippets=clean(request.snippets), hints=hints)


def _text_of(question: EditQuestion) -> str:
    lines = [line for edit in question.history for line in (*edit.above, edit.old, *edit.new)]
    lines += question.original
    for site in question.sites:
        lines += [*site.above, *site.old, *site.below]
        lines += [line for proposal in site.proposals for line in proposal.lines]
    return "\n".join(lines)
