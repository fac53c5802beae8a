"""The manual's code runs, its links resolve, and its reference is complete."""

import re
import shutil
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt
from support.pose_files import FAULTLESS, build_scene, write_alphapose

import gaitsdk
from gaitsdk.walkers import simulate_walks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SKIP_MARKER = "<!-- not run:"


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def extract_python_blocks(page):
    """Return each block's code, padded so that a traceback gives the page's own line numbers."""
    tokens = parse_page(page)
    return [
        "\n" * (token.map[0] + 1) + token.content
        for previous, token in pairwise(tokens)
        if token.type == "fence" and token.info == "python" and not previous.content.startswith(SKIP_MARKER)
    ]


def extract_relative_links(page):
    inline = [child for token in parse_page(page) for child in token.children or ()]
    addresses = filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline))
    return [link for link in map(urlsplit, addresses) if not link.scheme]


def extract_anchors(page):
    tokens = parse_page(page)
    headings = [tokens[index + 1].content for index, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parametrize_by_path(paths):
    return pytest.mark.parametrize("path", paths, ids=[path.name for path in paths])


@pytest.fixture(scope="module")
def pose_file_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    ada, visitor = simulate_walks(2, 2, seconds=6, views=[45], estimator=FAULTLESS)
    for name, walk in {"ada": ada[0], "ada-again": ada[1], "visitor": visitor[0]}.items():
        path, _ = write_alphapose(directory, build_scene(walk.keypoints))
        shutil.copy(path, directory / f"{name}.json")
    return directory


@parametrize_by_path([page for page in PAGES if extract_python_blocks(page)])
def test_python_blocks_run(path, pose_file_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(pose_file_directory, tmp_path / "reader"))
    namespace = {"__name__": "__main__"}
    for code in extract_python_blocks(path):
        exec(compile(code, str(path), "exec"), namespace)


@parametrize_by_path(PAGES)
def test_relative_links_resolve(path):
    for link in extract_relative_links(path):
        target = path.parent / link.path if link.path else path
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in extract_anchors(target), link.geturl()


def test_readme_links_to_every_page():
    assert {ROOT / link.path for link in extract_relative_links(PAGES[0])} >= set(PAGES[1:])


def test_api_reference_lists_all_public_names():
    classes = (gaitsdk.Gallery, gaitsdk.Embedder, gaitsdk.Walk, gaitsdk.LiveTracks)
    public = {
        *gaitsdk.__all__,
        *(name for public_class in classes for name in dir(public_class) if name[0] != "_"),
    }
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert public <= set(re.findall(r"`(?:\w+\.)?(\w+)", text))
