"""Whatever a page points to is there: pages, headings, files, commands and options."""

import re

import typer

from causcf.cli import app
from tests.docs.pages import PAGES, ROOT, anchors, blocks, commands, every_page, inline

CLI = typer.main.get_command(app)


def command_named(name):
    command = CLI.get_command(CLI.context_class(CLI), name)
    assert command, f"There is no `causcf {name}`"
    return command


def targets(page):
    links = [token.attrs["href"] for token in inline(page, "link_open")]
    links += [token.attrs["src"] for token in inline(page, "image")]
    return [link for link in links if "://" not in link]


@every_page
def test_links_and_anchors_resolve(page):
    for link in targets(page):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_links_lead_from_the_readme_to_every_page():
    reached = [ROOT / "README.md"]
    for page in reached:
        linked = {(page.parent / link.partition("#")[0]).resolve() for link in targets(page)}
        reached += [path for path in linked if path.suffix == ".md" and path not in reached]
    assert {(ROOT / page).resolve() for page in PAGES} <= {page.resolve() for page in reached}


@every_page
def test_scripts_and_source_files_exist(page):
    folders = "benchmarks|causcf|causcf_core|deploy|examples|pipelines|tests|trainer"
    named = re.findall(rf"(?<![\w/])(?:{folders})/[\w/]+\.py\b", (ROOT / page).read_text())
    bases = ROOT, ROOT / "trainer/models"
    assert [path for path in named if not any((base / path).exists() for base in bases)] == []


@every_page
def test_commands_parse(page):
    """Also those that are not run."""
    lines = [words for block in blocks(page, "sh") for words in commands(block.text)]
    for _, name, *arguments in (words for words in lines if words[0].endswith("causcf")):
        assert command_named(name).make_context(name, arguments).params


@every_page
def test_commands_in_the_prose_have_those_options(page):
    for span in inline(page, "code_inline"):
        if found := re.fullmatch(r"(?:\S*/)?causcf ([a-z][-a-z]*)(.*?)(?: \[?-- .*)?", span.content):
            options = {option for parameter in command_named(found[1]).params for option in parameter.opts}
            assert set(re.findall(r"--[-\w]+", found[2])) <= options, span.content
