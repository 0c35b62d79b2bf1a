"""The manual's examples run, and its links lead somewhere.

A page's `python` blocks and the `jaxdna` lines of its `bash` blocks run in order, with training cut to a few
steps. What needs a cluster or a download stands in `sh` blocks, of which only the options are checked.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

from jaxdna.cli import app
from jaxdna_train.finetuning.config import FinetuneConfig
from tests.cli.conftest import jaxdna_command  # noqa: F401
from tests.manual.files import write_demo_run, write_examples

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("jaxdna/shipped/*/README.md")),
]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxdna ")]


def examples(page):
    """Python source as a string, and a command as the list of its arguments."""
    found = []
    for language, block in FENCE.findall(page.read_text()):
        found += [block] if language == "python" else commands(block) if language == "bash" else []
    return found


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_a_page_s_examples_run(page, jaxdna_command, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("JAXDNA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(FinetuneConfig, "total_steps", lambda *_: 2)
    write_examples(tmp_path)
    if not any(example[0] == "pretrain" and "runs/demo" in example for example in examples(page)):
        write_demo_run(tmp_path)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, name(page), "exec"), names)
            continue
        shorter = ["--steps", "2", "--set", "log.held_out_bases=512"] if example[0] == "pretrain" else []
        status, _, errors = jaxdna_command(*example, *shorter)
        assert status == 0, f"{example}: {errors}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_and_their_options_exist(page):
    known = typer.main.get_command(app).commands
    for _, block in FENCE.findall(page.read_text()):
        for command, *arguments in commands(block):
            options = {
                text for option in known[command].params for text in option.opts + option.secondary_opts
            }
            assert {word for word in arguments if word.startswith("--")} <= options


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", FENCE.sub("", file.read_text()), re.M)
            assert heading in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name(page) for page in ROOT.glob("docs/*.md") if f"]({name(page)}" not in readme] == []
