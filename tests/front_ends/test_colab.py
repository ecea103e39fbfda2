"""labkit, installed from a git URL into an environment with Colab's versions."""

import sys

import pytest

from tests.front_ends import tour
from tests.front_ends.environments import COLAB, ROOT, Environment, git_url
from tests.test_browser import CHROMIUM, page  # noqa: F401

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14), reason="Colab's versions have no wheels here"
)


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    """The environment, and the versions that it had before."""
    environment = Environment(tmp_path_factory.mktemp("colab") / "venv", COLAB)
    before = environment.versions()
    environment.add(git_url(tmp_path_factory.mktemp("clone")))  # With uv. `slow.py` tries pip.
    return environment, before


def assert_colab_is_intact(before, after):
    assert {name for name in before if before[name] != after.get(name)} == {"llvmlite", "numba"}
    assert [name for name in after if name.startswith("cupy")] == ["cupy-cuda12x"]


def test_installing_replaces_only_llvmlite_and_numba(colab):
    environment, before = colab
    assert_colab_is_intact(before, environment.versions())


def test_labkit_lab_names_the_ipywidgets_that_jupyterlab_cannot_show(colab):
    with pytest.raises(AssertionError, match="cannot show the widgets of ipywidgets 7"):
        colab[0].run("-m", "labkit", "lab", "--version")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="IPython 7's `%autoreload` needs the module `imp`")
def test_kernels_follow_autoreload(colab):
    colab[0].add("pytest")
    test = ROOT / "tests/lang/kernels/test_autoreload.py"
    assert "1 passed" in colab[0].run("-m", "pytest", "--noconftest", "-p", "no:cacheprovider", test)


@pytest.mark.skipif(not CHROMIUM, reason="the browser test needs `chromium` on PATH")
def test_the_magic_the_panel_and_the_gui(colab, page, tmp_path):  # noqa: F811
    with tour.Classic(page, tmp_path).opened(colab[0]) as front_end:
        tour.use_the_panel(front_end, counters="off")
        # The NVRTC that was there has compiled the kernel.
        tour.expect(page.locator(".labkit-listing:visible")).to_contain_text("registers")
        tour.use_the_gui(front_end)
