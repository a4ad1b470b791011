"""Runs the Python and shell samples of the README and the docs, and follows their links.

The blocks of a page run in order, in one namespace and one empty folder. Two kinds of comment,
which readers do not see, stand beside them:

    <!-- setup
    Python that makes what the samples take for granted, such as a tiny `model`
    -->
    <!-- not run: the reason, for the block on the next line -->

Of a sample that is not run, the syntax and the files and targets that it names are checked.
test_cpp_front_end.py compiles the C++ samples, and test_recipes.py runs those of docs/recipes.md.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
RECIPES = CHECKOUT / "docs" / "recipes.md"
OTHER_PAGES = [CHECKOUT / "CONTRIBUTING.md", CHECKOUT / "CHANGELOG.md"]

BLOCK = re.compile(
    r"^<!-- setup\n(?P<setup>.*?)^-->$"
    r"|^(?P<excuse><!-- not run: [^\n]+ -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
# Output, and what the tests of C and C++ programs compile.
OTHER_LANGUAGES = ("", "c", "cmake", "cpp", "json", "mermaid")


def samples_of(text, excused=False):
    """The language and the code of each, with blank lines before it that keep its line numbers."""
    for block in BLOCK.finditer(text):
        part = "code" if block["setup"] is None else "setup"
        language = "python" if part == "setup" else block["language"]
        assert language in ("python", "sh", *OTHER_LANGUAGES)
        if language not in OTHER_LANGUAGES and bool(block["excuse"]) == excused:
            yield language, "\n" * text.count("\n", 0, block.start(part)) + block[part]


def run_samples(page):
    namespace = {"__name__": "__main__"}
    folders = (CHECKOUT / "build" / "dev", Path(sys.executable).parent, os.environ["PATH"])
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    for language, code in samples_of(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            subprocess.run(["sh", "-ec", code, str(page)], env=environment, check=True, timeout=300)


def anchors_of(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def check_unrun(language, code):
    if language == "python":
        compile(code, "sample", "exec")
        return
    subprocess.run(["sh", "-nc", code], check=True)
    commands = re.sub(r"#.*", "", code)
    makefile = (CHECKOUT / "Makefile").read_text()
    for target in re.findall(r"^make ([\w-]+)", commands, re.MULTILINE):
        assert f"\n{target}:" in makefile, target
    for path in re.findall(r"(?<![\w/])(?:build/dev|docs|examples|tests)/[\w./-]+", commands):
        assert (CHECKOUT / path).exists(), path


def pages_with_samples(excused):
    return [
        pytest.param(page, id=page.name)
        for page in PAGES
        if page != RECIPES and any(samples_of(page.read_text(encoding="utf-8"), excused))
    ]


@pytest.mark.parametrize("page", pages_with_samples(excused=True))
def test_the_samples_that_are_not_run_name_what_exists(page):
    for language, code in samples_of(page.read_text(encoding="utf-8"), excused=True):
        check_unrun(language, code)


@pytest.mark.parametrize("sample", ["make absent", "build/dev/absent --help"])
def test_a_sample_that_names_what_is_gone_fails(sample):
    with pytest.raises(AssertionError, match="absent"):
        check_unrun("sh", sample)


@pytest.mark.parametrize("page", pages_with_samples(excused=False))
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_samples(page)


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pytest.mark.parametrize(
    ("sample", "error"),
    [
        ("```python\n1 / zero\n```", ZeroDivisionError),
        ("```sh\nfalse\ntrue\n```", subprocess.CalledProcessError),
    ],
)
def test_a_broken_sample_fails_unless_it_is_excused(tmp_path, sample, error):
    page = tmp_path / "page.md"
    page.write_text(f"<!-- setup\nzero = 0\n-->\n<!-- not run: it is broken -->\n{sample}\n")
    run_samples(page)
    page.write_text(f"<!-- setup\nzero = 0\n-->\n{sample}\n")
    with pytest.raises(error):
        run_samples(page)
