"""Other versions and front ends, each in a new environment. `make test-front-ends` runs this file."""

import pytest

from tests.front_ends import tour
from tests.front_ends.environments import COLAB, ROOT, Environment, git_url
from tests.front_ends.test_colab import assert_colab_is_intact
from tests.test_browser import page  # noqa: F401


@pytest.fixture(scope="module")
def labkit(tmp_path_factory):
    return git_url(tmp_path_factory.mktemp("clone"))


def test_pip_leaves_colab_intact_with_the_cuda12_extra(labkit, tmp_path):
    environment = Environment(tmp_path / "venv", ["pip", *COLAB])
    before = environment.versions()
    environment.run("-m", "pip", "install", "--no-compile", f"labkit[cuda12] @ {labkit}")
    assert_colab_is_intact(before, environment.versions())


def test_the_notebook_layer_passes_its_tests_on_colabs_versions(labkit, tmp_path):
    environment = Environment(tmp_path / "venv", COLAB)
    environment.add(labkit, "hypothesis", "pytest")
    tests = ["test_magic.py", "viz/panel", "profiling/programs/test_magics.py", "profiling/test_versions.py"]
    environment.run("-m", "pytest", "-p", "no:cacheprovider", *(ROOT / "tests" / each for each in tests))


@pytest.mark.parametrize(
    ("kind", "requirements"),
    [
        pytest.param(tour.Notebook7, ["notebook>=7"], id="notebook7"),
        pytest.param(tour.Lab, ["jupyterlab==4.4.*", "ipykernel==7.3.*"], id="subshells"),
        pytest.param(tour.Lab, ["jupyterlab==4.6.*", "ipykernel==7.0.*"], id="ipykernel7.0"),
        pytest.param(tour.Lab, ["jupyterlab==4.2.*", "ipykernel==6.17.*"], id="oldest"),
    ],
)
def test_tour(kind, requirements, labkit, page, tmp_path):  # noqa: F811
    environment = Environment(tmp_path / "venv", [labkit, *requirements])
    with kind(page, tmp_path).opened(environment) as front_end:
        tour.use_the_panel(front_end)
        tour.use_the_gui(front_end)


def test_a_loop_that_can_get_no_input_says_so(labkit, page, tmp_path):  # noqa: F811
    environment = Environment(tmp_path / "venv", [labkit, "nbclassic", "ipykernel>=7"])
    with tour.Classic(page, tmp_path).opened(environment) as front_end:
        front_end.run(0, tour.LOOP)
        tour.expect(page.get_by_text("sends no input")).to_be_visible()
        front_end.photograph("deaf")
        front_end.interrupt()
        tour.expect(page.get_by_text("sends no input")).to_be_hidden()
        tour.use_an_animation(front_end)
