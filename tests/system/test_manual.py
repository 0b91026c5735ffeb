"""Every link in the manual leads to a file, and to a heading in it."""

import re

import pytest

from tests.support.paths import PROJECT_ROOT

PAGES = [*PROJECT_ROOT.glob("*.md"), *sorted(PROJECT_ROOT.glob("docs/**/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT_ROOT).as_posix())
def test_no_link_is_broken(page):
    def is_broken(file, anchor):
        target = page.parent / file if file else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if is_broken(*link)] == []
