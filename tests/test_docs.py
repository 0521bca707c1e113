"""The manual's links lead somewhere, and its index lists every page."""

import re


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)$", text)}


def test_every_link_leads_to_a_page_and_a_heading(root):
    broken = []
    for page in (root / "README.md", *root.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_index_lists_every_page(root):
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (root / "docs" / "README.md").read_text()))
    assert listed == {page.name for page in root.glob("docs/*.md")} - {"README.md"}
