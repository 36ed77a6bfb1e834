"""The manual's snippets. test_c.py has those in C."""

import doctest
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def snippets(page, language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())
    assert found
    return found


@pytest.mark.parametrize("page", ["python.md", "ops.md", "frameworks.md"])
def test_the_reference_shows_what_happens(page):
    outcome = doctest.testfile(str(ROOT / "docs" / page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert outcome.attempted > 0 == outcome.failed


def test_the_readme(python):
    for snippet in snippets("README.md", "python"):
        python(snippet)


def test_the_commands(tmp_path):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for snippet in snippets("docs/command.md", "sh"):
        subprocess.run(["sh", "-ec", snippet], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if heading:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert heading in [title.lower().replace(" ", "-") for title in titles]
