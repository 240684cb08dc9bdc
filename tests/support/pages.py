"""The parts of the docs that are generated from the code. `make docs` writes them."""

import json
import re
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from support import forms

from fedweave.job.job import Job
from fedweave.job.tables import DataKeys, Party
from fedweave.settings.section import Section
from fedweave.settings.site import Site

DOCS = Path(__file__).parents[2] / "docs"
_NOT_ABOUT_KEYS = ("reference", "results", "choosing", "architecture", "job-file", "python", "deployment")
_HOMES = {"parties": "data", "data": "data", "training": "strategies", "privacy": "privacy"}
_PLAIN = {bool: "true or false", int: "whole number", float: "number", str: "text"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_OPENING = """\
# Job-file reference

Every key with its type, generated from the code by `make docs`. The last column leads to what it means.
The defaults are the declared ones: a task or model may have its own, which its page gives and `result.json` records.
"""


def _described(annotation, limits=()):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _described(arguments[0], [limit for one in arguments[1:] for limit in getattr(one, "metadata", ())])
    if origin in (Union, UnionType):
        return " or ".join(_described(one, limits) for one in arguments if one is not type(None))
    if origin is Literal:
        return ", ".join(f"`{json.dumps(one)}`" for one in arguments)
    if origin in (list, tuple):
        return f"list of {_described(arguments[0])}"
    if origin is dict:
        return "table" if arguments[1] is Any else f"table of {_described(arguments[1])}"
    if annotation not in _PLAIN:
        return "text" if annotation is Any else "table"
    bounds = [f"{sign} {getattr(one, key):,}" for one in limits for key, sign in _BOUNDS.items() if hasattr(one, key)]
    return f"{_PLAIN[annotation]} {' and '.join(bounds)}".strip()


def _pages_on(table, key):
    """The table's home page if it names the key, and those that give it a row of a table or, failing that, name it."""
    pages = {path.stem: path.read_text(encoding="utf-8") for path in sorted(DOCS.glob("*.md"))}
    heading = f"`[{table}]`" if table != "job" else "Top level"
    common = "".join(part for part in pages["job-file"].split("\n## ") if heading in part.partition("\n")[0])
    row, full, bare = r"^\| (?:`[^|]*, )?", rf"`{table}\.{key}[` ]", rf"`{key}[` ]"
    if re.search(row + bare, common, re.MULTILINE):
        return ["job-file"]
    home = _HOMES.get(table)
    first = [home] if home and re.search(bare, pages[home]) else []
    if first and table == "data":
        return first
    others = {name: text for name, text in pages.items() if name not in (*_NOT_ABOUT_KEYS, "data")}
    for pattern in (row + full, f"{row}{bare}|{full}", rf"{bare}|^{key} ="):
        found = [name for name, text in others.items() if re.search(pattern, text, re.MULTILINE)]
        if found:
            return list(dict.fromkeys([*first, *found]))
    return first


def _section(title, table, fields, types=None):
    lines = [f"\n## {title}\n", "| Key | Takes | Default | See |", "|---|---|---|---|"]
    for key, field in sorted(fields.items()):
        unset = field.default in (None, [], {})
        default = "required" if field.is_required() else "" if unset else f"`{json.dumps(field.default)}`"
        pages = _pages_on(table, key) if table else ["deployment"]
        assert pages, f"no page describes {table}.{key}"
        links = ", ".join(f"[{page}]({page}.md)" for page in pages)
        lines.append(f"| `{key}` | {types or _described(field.annotation, field.metadata)} | {default} | {links} |")
    return "\n".join(lines) + "\n"


def reference():
    tables = {key: type(one.default) for key, one in Job.model_fields.items() if isinstance(one.default, Section)}
    top = {key: field for key, field in Job.model_fields.items() if key not in (*tables, "parties")}
    files = {key: field for key, field in Party.model_fields.items() if key not in DataKeys.model_fields}
    sections = [_section("Top level", "job", top), _section("`[parties.NAME]`", "parties", files, "path, glob or list")]
    sections += [_section(f"`[{name}]`", name, kind.model_fields) for name, kind in tables.items()]
    return _OPENING + "".join(sections) + _section("The site file", None, Site.model_fields)


def choosing():
    page = (DOCS / "choosing.md").read_text(encoding="utf-8")
    return re.sub(r"\| Setting \| Task \|.*?(?=\n\n)", lambda _: forms.table(), page, flags=re.DOTALL)


PAGES = {"reference.md": reference, "choosing.md": choosing}

if __name__ == "__main__":
    for name, text in PAGES.items():
        (DOCS / name).write_text(text(), encoding="utf-8")
