"""Tables and plots as one HTML file that needs nothing else."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from models.reports.results import BRIEF_ROWS, ResultTable, as_data, as_text

_STYLE = """
body { max-width: 56rem; margin: 1.5rem auto; padding: 0 1rem;
  font: 16px/1.45 system-ui, sans-serif; color: #1c2430; overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; }
h2 { margin: 2.2rem 0 .4rem; font-size: 1.1rem; }
.verdict { padding: .8rem 1rem; border-left: 4px solid #1f77b4; background: #f1f6fb;
  font-size: 1.15rem; }
.note { margin: .4rem 0; color: #556070; font-size: .9rem; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums;
  overflow-wrap: normal; }
th, td { padding: .3rem .5rem; border-bottom: 1px solid #dde2e8; text-align: right; }
th { vertical-align: bottom; }
.text { text-align: left; }
td.text { min-width: 6rem; max-width: 22rem; overflow-wrap: anywhere; }
summary { padding: .5rem 0; cursor: pointer; color: #1a5f96; }
img { display: block; max-width: 100%; margin-top: 1rem; }
dt { margin-top: .5rem; font-weight: 600; }
dd { margin: 0; }
@media (max-width: 44rem) { /* a row becomes a card, so that no number is cut off */
  table, tbody { display: block; }
  tr { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr)); gap: .3rem .5rem;
    padding: .5rem 0; border-bottom: 1px solid #dde2e8; align-items: end; }
  tr:first-child { display: none; }
  td, td.text { min-width: 0; padding: 0; border: 0; text-align: left; }
  td.text { grid-column: span 2; }
  td:first-child { font-weight: 600; }
  td::before { content: attr(data-name); display: block; color: #556070; font: .7rem system-ui; }
}
"""


def _table(rows: Sequence[dict[str, Any]]) -> str:
    def cell(tag: str, key: str, text: str) -> str:
        kind = ' class="text"' * isinstance(rows[0][key], str)
        return f'<{tag}{kind} data-name="{escape(names[key])}">{escape(text)}</{tag}>'

    names = {key: key.replace("_", " ") for key in rows[0]}
    head = "<tr>" + "".join(cell("th", key, name) for key, name in names.items())
    body = "\n".join(
        "<tr>" + "".join(cell("td", key, as_text(value)) for key, value in row.items())
        for row in rows
    )
    return f'<div class="wide" tabindex="0"><table>{head}\n{body}</table></div>'


def _section(table: ResultTable, rows: Sequence[dict[str, Any]], plots: Path) -> Iterator[str]:
    if table.is_prose:
        yield f'<p class="verdict">{escape(rows[0]["text"])}</p>'
        yield from (f"<p>{escape(row['text'])}</p>" for row in rows[1:])
        return
    yield f'<h2>{escape(table.title)}</h2><p class="note">{escape(table.note)}</p>'
    shown = BRIEF_ROWS if table.brief else len(rows)
    yield _table(rows[:shown])
    if rest := rows[shown:]:
        yield f"<details><summary>The other {len(rest):,}</summary>{_table(rest)}</details>"
    for plot in plots.glob(f"*-{table.name}.png"):
        data = base64.b64encode(plot.read_bytes()).decode()
        yield f'<img alt="{escape(table.title)}" src="data:image/png;base64,{data}">'


def html_report(
    title: str, subject: str, tables: Sequence[ResultTable], plots: Path, terms: Mapping[str, str]
) -> str:
    """A table is followed by the PNG in `plots` whose name ends in the table's, if there is one."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
    ]
    about = f'<p class="note">{escape(subject)}. <a href="#terms">Terms</a> are at the end.</p>'
    for table, rows in zip(tables, as_data(tables).values(), strict=True):
        if about and not table.is_prose:
            parts, about = [*parts, about], ""
        if rows:
            parts += _section(table, rows, plots)
    parts.append('<h2 id="terms">Terms</h2><dl>')
    parts += [f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in terms.items()]
    return "\n".join([*parts, "</dl>", ""])
