"""The manual's programs run, and its links lead somewhere.

The Python blocks of a page run in order, as the cells of one notebook. A `text` block that directly follows
one is its output, in which `...` stands for anything. A block may raise only if that output shows the error.
"""

import doctest
import itertools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import labkit as ti
from labkit.compiler.pipeline import CPU_PASSES, CUDA_PASSES, OPTIMIZATIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def python_blocks(page):
    """Yields the line, the source and the output (or None) of each Python block."""
    for token, following in itertools.pairwise([*parse(page), None]):
        if token.type == "fence" and token.info == "python":
            has_output = following and following.type == "fence" and following.info == "text"
            yield token.map[0] + 1, token.content, following.content if has_output else None


def anchors(page):
    """The anchors that GitHub gives the headings of a page."""
    titles = [text.content for start, text in itertools.pairwise(parse(page)) if start.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for child in (child for token in parse(page) for child in token.children or ()):
        link = urlsplit(child.attrs.get("href") or child.attrs.get("src") or "")
        if link.scheme or not link.geturl():
            continue
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (link.fragment and unquote(link.fragment) not in anchors(target)):
            yield link.geturl()


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    """Runs a page in a new IPython shell, in an empty folder and without a display."""
    interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
    from traitlets.config import Config

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # As in Jupyter.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("LABKIT_FRAMES", "3")
    for name in ("DISPLAY", "TI_GUI_SHOW"):
        monkeypatch.delenv(name, raising=False)
    shell = interactiveshell.InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.showtraceback = lambda *_, **__: None

    def run(page):
        ti.reset()
        for line, source, shown in python_blocks(page):
            where = f"the block at {page.name}:{line}"
            result = shell.run_cell(source, store_history=True)
            printed = capsys.readouterr().out
            if error := result.error_before_exec or result.error_in_exec:
                if type(error).__name__ not in (shown or ""):
                    raise AssertionError(f"{where} raises") from error
                printed += f"{type(error).__name__}: {error}\n"
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            if shown is not None and not doctest.OutputChecker().check_output(shown, printed, flags):
                raise AssertionError(f"{where} prints something else:\n{printed}")
            # The lab reports a failed configuration in its results, and does not raise.
            if "lab" in shell.user_ns and (failures := shell.user_ns["lab"].results.error.dropna().tolist()):
                raise AssertionError(f"{where} has failed configurations: {failures}")

    yield run
    shell.reset(new_session=False)
    shell.restore_sys_module_state()
    interactiveshell.InteractiveShell.clear_instance()


def with_programs(page):
    sources = "".join(source for _, source, _ in python_blocks(page))
    marks = [pytest.mark.cuda] if re.search(r"ti\.cuda|--arch \S*cuda", sources) else []
    return [pytest.param(page, id=page.name, marks=marks)] if sources else []


@pytest.mark.parametrize("page", [case for page in PAGES for case in with_programs(page)])
def test_the_programs_run(page, run_page, request):
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("cuda")
    run_page(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_architecture_names_real_files_and_every_pass():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.js|\.ll))`", text)
    folders = (ROOT, ROOT / "labkit", ROOT / "labkit" / "compiler")
    first_cells = "".join(re.findall(r"^\| ([^|]+)", text, re.MULTILINE))

    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []
    assert set(re.findall(r"\*\*`(\w+)`\*\*", text)) == set(OPTIMIZATIONS)
    assert [each.name for each in (*CPU_PASSES, *CUDA_PASSES) if f"`{each.name}`" not in first_cells] == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\n1 / 0\n```", "page.md:1 raises"),
        ("```python\nx = 1\n```\n\n```python\nprint(x)\n```\n```text\n2\n```", "page.md:5 prints something"),
        ("```python\nx = 1\n```\n```text\nZeroDivisionError: ...\n```", "page.md:1 prints something"),
    ],
)
def test_a_wrong_block_is_found(text, complaint, run_page, tmp_path):
    (tmp_path / "page.md").write_text(text)

    with pytest.raises(AssertionError, match=complaint):
        run_page(tmp_path / "page.md")


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](#d) [3](page.md#a-b-c)\n\n| x |\n|---|\n| [4](no.md) |\n")

    assert list(broken_links(page)) == ["#d", "no.md"]
