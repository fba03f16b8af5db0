"""The manual's links lead somewhere, and its tables leave no job out."""

import re

import pytest

from heliostat.spec.jobs import shipped_scripts
from support.commands import CHECKOUT
from support.manual import PAGES


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link within the project."""
    targets = [each.partition("#") for each in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in each]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_has_its_file_and_heading():
    broken = [
        (page.name, file.name, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_and_picture_is_linked():
    linked = {file for page in PAGES for file, _ in links(page)}
    assert set((CHECKOUT / "docs").rglob("*.*")) - linked == set()


@pytest.mark.parametrize("page", ["README.md", "docs/credits.md"])
def test_every_job_is_listed(page):
    assert {file.stem for file, _ in links(CHECKOUT / page) if file.parent.name == "methods"} == set(shipped_scripts())
