"""The manual's reference is held against the schema, and its links against its headings."""

import json
import re

import msgspec
import pytest
from msgspec import inspect

from riparian import Task
from riparian.schemas.task import ModelSpec
from support.commands import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def schema_keys(kind, path=""):
    """Yields the dotted path of each key under a type, with its field. A table of named members has NAME in it."""
    if isinstance(kind, inspect.UnionType):
        for one in kind.types:
            yield from schema_keys(one, path)
    elif isinstance(kind, inspect.DictType):
        yield from schema_keys(kind.value_type, f"{path}NAME.")
    elif isinstance(kind, inspect.StructType) and (kind.cls is not ModelSpec or path == "model."):
        if kind.tag_field:
            yield path + kind.tag_field, inspect.Field(kind.tag_field, kind.tag_field, inspect.StrType())
        for field in kind.fields:
            yield path + field.encode_name, field
            yield from schema_keys(field.type, f"{path}{field.encode_name}.")


def reference():
    """Returns the tables that have a heading, and each key's default and meaning."""
    tables, rows, prefix = set(), {}, ""
    for line in (ROOT / "docs/tasks.md").read_text().splitlines():
        if heading := re.fullmatch(r"## `\[(.+)\]`", line):
            tables.add(heading[1].removesuffix(".NAME"))
            prefix = f"{heading[1]}."
        elif line.startswith("| `"):
            keys, default, meaning = line.strip("| ").split(" | ")
            rows |= {prefix + key: (default, meaning) for key in re.findall("`(.+?)`", keys)}
    return tables, rows


def test_the_reference_has_every_key_of_a_task_with_its_default():
    tables, rows = reference()
    fields = dict(schema_keys(inspect.type_info(Task)))
    assert rows.keys() == fields.keys() - tables
    for key, (default, meaning) in rows.items():
        assert default and meaning, key
        assert default.startswith("required") == fields[key].required, key
        if fields[key].default not in (None, msgspec.NODEFAULT):
            assert default == f"`{json.dumps(fields[key].default)}`", key


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
