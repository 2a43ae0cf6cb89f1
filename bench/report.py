"""Figures as tables. Their shape decides the layout, and their JSON keys are the headings."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from midspan.core.estimates import Estimate, Figures
from midspan.core.tables import table


def describe(figures: Figures | list[Figures], title: str = "") -> Iterator[str]:
    """Records that are alike share a table. Any other group of figures gets its own."""
    if isinstance(figures, list):
        yield _grid(title, figures)
    elif all(map(_is_record, figures.values())) and _are_alike(figures.values()):
        yield _grid(title, [{"": name, **_flat(row)} for name, row in figures.items()])
    else:
        singles = [name for name, one in figures.items() if not (one is None or _is_group(one))]
        if rows := [[_words(name), _cell(figures[name])] for name in singles]:
            yield table([_words(title), ""], rows)
        for name, group in figures.items():
            if group and _is_group(group):
                yield from describe(group, f"{title}, {name}" if title else name)


def _are_alike(records: Iterable[Figures]) -> bool:
    return len({tuple(_flat(record)) for record in records}) == 1


def _is_record(row: object) -> bool:
    """It has figures of its own, and perhaps groups of them, but no groups of groups."""
    if not isinstance(row, Mapping) or all(map(_is_group, row.values())):
        return False
    return not any(map(_is_group, _flat(row).values()))


def _is_group(value: object) -> bool:
    return isinstance(value, Mapping | list)


def _flat(row: Mapping[str, Any]) -> Figures:
    flat: Figures = {}
    for name, value in row.items():
        is_group = isinstance(value, Mapping)
        flat |= {f"{name}: {key}": value[key] for key in value} if is_group else {name: value}
    return flat


def _grid(title: str, rows: list[Figures]) -> str:
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = ([_cell(row[name]) for name in names] for row in rows)
    return f"{_words(title)}\n{table(list(map(_words, names)), cells)}".lstrip("\n")


def _words(name: str) -> str:
    return name.replace("_", " ")


def _cell(value: Any) -> str:
    if isinstance(value, Estimate):
        low, high = 100 * value.low, 100 * value.high
        return f"{value.value:.1%} ({low:.0f}{' to ' if low < 0 else '-'}{high:.0f})"
    if isinstance(value, float):
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    return "-" if value is None else str(value)
