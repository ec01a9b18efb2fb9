"""The manual's examples run, its links resolve, and it covers every command, option and method."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from ledger import Ledger
from ledger.cli import framework
from ledger.cli.demo import write_tables

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


def read_page(path):
    return path.read_text(encoding="utf-8")


def extract_examples(page_name, language):
    """Return the concatenated `language` code blocks of the page `page_name`."""
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", read_page(DOCS / page_name), re.DOTALL | re.MULTILINE))


def iter_commands(group=framework.cli, prefix=""):
    """Yield the full name and the command object of every leaf command under `group`."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{name} ")
        else:
            yield prefix + name, command


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_page(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


COMMANDS = dict(iter_commands())


@pytest.fixture
def demo_tables(working_directory):
    (working_directory / "demo").mkdir()
    write_tables(working_directory / "demo")


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_guides_run_in_sequence(demo_tables):
    guide_names = ("training", "review", "audit")
    script = "".join(extract_examples(f"guide-{name}.md", "sh") for name in guide_names)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(["bash", "-exc", script], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr[-2000:]
    assert "anchored by 2027Q1.json, signed by auditor" in process.stdout


def test_python_examples_run(demo_tables, working_directory):
    exec(extract_examples("python.md", "python"), {})
    assert (working_directory / "2027Q1.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_and_its_options_are_documented(command_name):
    conventions, *sections = read_page(DOCS / "commands.md").split("\n## ")[1:]
    rows = re.findall(rf"^\|.*`{command_name}[ `].*(?:\n\| ….*)*", "\n".join(sections), re.MULTILINE)
    assert rows
    if command_name == "retrain":  # Its row refers to the options of `train`.
        rows += re.findall(r"^\|.*`train .*(?:\n\| ….*)*", "\n".join(sections), re.MULTILINE)
    command = COMMANDS[command_name]
    options = [
        option
        for parameter in command.get_params(click.Context(command))
        for option in (*parameter.opts, *parameter.secondary_opts)
        if option.startswith("--") and option != "--help"
    ]
    assert [option for option in options if option not in conventions + "".join(rows)] == []


def test_every_public_method_is_documented():
    page = read_page(DOCS / "python.md")
    methods = [name for name in dir(Ledger) if not name.startswith("_") and callable(getattr(Ledger, name))]
    assert [name for name in methods if not re.search(rf"[`.]{name}[`(]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / file_name if file_name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:ledger|migrations|reports|tests)/[\w/.]*)`", read_page(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_readme_lists_every_page():
    assert [page.name for page in DOCS.glob("*.md") if page.name not in read_page(README)] == []
