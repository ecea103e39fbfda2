import json
import pickle
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, ResultsFileError, load, save
from labkit.viz.sketch import Sketch

VERSION_1 = Path(__file__).with_name("stored") / "results_version_1.parquet"
"""Never write it again: it stands for the files that users keep."""


def setup(shape=(4, 4), dtype=ti.f32, n=1):
    x = ti.field(dtype, shape=shape)

    @ti.kernel
    def ramp():
        for i, j in x:
            x[i, j] = i // n

    return ramp


def rewritten(tmp_path, **metadata):
    table, path = pq.read_table(VERSION_1), tmp_path / "changed.parquet"
    changes = {f"labkit.{key}".encode(): value for key, value in metadata.items()}
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | changes), path)
    return path


def test_results_come_back_with_their_types_and_machine(tmp_path):
    lab = Experiment(setup, counters="off")
    lab.sweep(shape=[(2, 8)], dtype=[ti.f64], n=[0, 2])

    lab.save(tmp_path / "a.parquet")

    loaded, results = load(tmp_path / "a.parquet"), lab.results
    assert loaded.attrs == results.attrs and loaded.error.notna().sum() == 1
    assert loaded["shape"].tolist() == ["(4, 4)", "(2, 8)", "(2, 8)"] and loaded["dtype"][1] == "f64"
    pd.testing.assert_frame_equal(*(each.drop(columns=["shape", "dtype"]) for each in (loaded, results)))
    assert pd.read_parquet(tmp_path / "a.parquet").step_ms.equals(results.step_ms)


def test_a_file_of_version_1_opens():
    results = load(VERSION_1)

    assert results.layout.tolist() == ["as_written", "column_major", "column_major"]
    assert results.n.tolist() == [1, 1, 0] and results.error[2].startswith("ZeroDivisionError")
    assert results.matches.tolist() == [True, True, pd.NA] and results.block_dim.dtype == "Int64"
    assert results.attrs["machine"]["cores"] == 2 and viz.machines(results).png


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    path, results = tmp_path / "a.parquet", load(VERSION_1)
    save(results, path)

    def fill_the_disk(table, file):
        file.write(b"PAR1")
        raise OSError("No space left on device")

    monkeypatch.setattr(pq, "write_table", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        save(results[:1], path)
    with pytest.raises(ValueError, match="with their machine"):
        save(pd.DataFrame({"a": [1]}), path)

    assert list(tmp_path.iterdir()) == [path] and load(path).equals(results)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and permission bits")
def test_saving_again_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "a.parquet", tmp_path / "link.parquet"
    path.touch(0o600)
    link.symlink_to(path)

    save(load(VERSION_1), link)

    assert link.is_symlink() and len(load(path)) == 3 and path.stat().st_mode & 0o777 == 0o600


def test_foreign_and_newer_files_are_refused(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(load(VERSION_1)))
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "other")

    with pytest.raises(ResultsFileError, match="it is not Parquet"):
        load(tmp_path / "pickle")
    with pytest.raises(ResultsFileError, match=r"Parquet that `lab\.save` did not write"):
        load(tmp_path / "other")
    with pytest.raises(ResultsFileError, match="format version 2, and this labkit reads up to 1"):
        load(rewritten(tmp_path, version="2"))
    with pytest.raises(ResultsFileError, match="damaged"):
        load(rewritten(tmp_path, header=json.dumps({"dtypes": {"kernel": "object"}})))


def test_damage_is_refused_wherever_it_would_change_the_frame(tmp_path):
    whole, path, results, refused = VERSION_1.read_bytes(), tmp_path / "a.parquet", load(VERSION_1), 0
    path.write_bytes(whole[:-100])
    with pytest.raises(ResultsFileError, match="damaged"):
        load(path)

    for at in range(4, len(whole), 97):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            loaded = load(path)
            assert loaded.equals(results) and loaded.attrs == results.attrs
        except ResultsFileError:
            refused += 1

    assert refused > 20


def test_two_machines_share_a_chart_and_their_text_stays_text(tmp_path, monkeypatch):
    here, there, words = load(VERSION_1), load(VERSION_1), []
    there["threads"], there["step_ms"], there["kernel"] = 64, [8.0, 2.0, None], "<script>"
    there.attrs["as_written"]["threads"] = "64"
    there.attrs["machine"] |= {"cpu": "<b>$x^$", "cores": 64}
    save(there, tmp_path / "there.parquet")
    there = load(tmp_path / "there.parquet")
    monkeypatch.setattr(Sketch, "text", lambda self, left, middle, text, colour: words.append(text))

    viz.machines(laptop=here, server=there)

    assert "server: <b>$x^$, 64 cores, threads=64" in words and "not measured" not in words
    assert words.count("column_major") == 1 and any(each.startswith("8 ms") for each in words)
    assert "<script>" not in there._repr_html_()
