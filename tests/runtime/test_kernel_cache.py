import dataclasses

import pytest

import labkit as ti
from labkit.runtime import config, kernel_cache
from tests.compiler.stages import Launch


def was_cached(folder, *, factor=3, offline_cache=True, **options):
    """Compile a kernel as a new process would, and check that it is right."""
    kernel_cache.clear_memory()
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def scale(at: int):
        x[at] = factor * at

    with config.using(
        dataclasses.replace(config.current(), cache_folder=folder, offline_cache=offline_cache)
    ):
        launch = Launch(scale, 2, **options)
        with pytest.raises(IndexError, match=r"x\[at\] = factor \* at"):
            launch.program.launch([8])
    assert x[2] == 2 * factor
    return launch.program.executable.cached


def test_an_entry_serves_only_the_same_kernel_under_the_same_options(tmp_path):
    assert not was_cached(tmp_path)
    assert was_cached(tmp_path)
    assert not was_cached(tmp_path, factor=4)
    assert not was_cached(tmp_path, debug=True)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:]],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_entry_costs_one_recompile(tmp_path, damage):
    was_cached(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert not was_cached(tmp_path)
    assert was_cached(tmp_path)


def test_an_entry_under_another_name_is_not_believed(tmp_path):
    was_cached(tmp_path)
    (first,) = tmp_path.iterdir()
    was_cached(tmp_path, factor=4)
    (second,) = set(tmp_path.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert not was_cached(tmp_path, factor=4)


def test_a_folder_that_cannot_be_written_costs_a_recompile(tmp_path):
    (tmp_path / "file").touch()
    assert not was_cached(tmp_path / "file" / "cache")
    assert not was_cached(tmp_path / "file" / "cache")


def test_without_offline_cache_nothing_is_written(tmp_path):
    was_cached(tmp_path, offline_cache=False)
    assert not list(tmp_path.iterdir())


def test_trimming_removes_entries_beyond_the_limit_and_nothing_else(tmp_path, monkeypatch):
    for factor in range(3):
        was_cached(tmp_path, factor=factor + 5)
    (tmp_path / "notes.txt").write_text("mine")
    monkeypatch.setattr(kernel_cache, "DISK_BYTES", max(path.stat().st_size for path in tmp_path.iterdir()))
    kernel_cache.trim(tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".kernel", ".txt"]
