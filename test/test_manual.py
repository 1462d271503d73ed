"""The README and docs/ refer only to pages, headings, commands and options that exist."""

import argparse
import re
from pathlib import Path

import pytest

from robust_perception.cli.main import COMMANDS, build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
COMMAND_LINE = re.compile(r"robust-perception ([a-z]+)\b([^`#\n]*)")


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_options(command):
    subparsers = next(item for item in build_parser(command)._actions if isinstance(item, argparse._SubParsersAction))
    return {option for action in subparsers.choices[command]._actions for option in action.option_strings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in LINK.findall(page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in list_anchors(path)


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


def test_example_commands_use_existing_options():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    examples = [example for example in COMMAND_LINE.findall(text) if example[0] in COMMANDS]
    assert len(examples) > 20
    for command, arguments in examples:
        assert set(re.findall(r"--[a-z-]+", arguments)) <= list_options(command), arguments
