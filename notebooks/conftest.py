"""The tests run the notebooks at a small size, and keep their kernels out of the user's cache."""

import tempfile

import pytest


def pytest_configure(config):
    cache, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    environment.setenv("LABKIT_SMALL", "1")
    environment.setenv("LABKIT_CACHE_DIR", cache.name)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)


def pytest_collect_file(file_path, parent):
    return LessonFile.from_parent(parent, path=file_path) if file_path.suffix == ".ipynb" else None


class LessonFile(pytest.File):
    def collect(self):
        yield Proof.from_parent(self, name="proof")


class Proof(pytest.Item):
    """One run of a lesson, with each exercise first as it starts and then as it is solved."""

    def runtest(self):
        from labkit.exercises.lessons import Lesson
        from labkit.exercises.proof import prove
        from labkit.exercises.runner import Limits

        if faults := prove(Lesson(self.path), Limits(seconds=900)):
            pytest.fail("\n\n".join(faults), pytrace=False)

    def reportinfo(self):
        return self.path, None, self.path.name
