import pytest

from labkit import bench
from labkit.bench.programs import scatter


def test_only_the_blocked_layout_has_both_few_conflicts_and_whole_sectors(monkeypatch):
    monkeypatch.setattr(scatter, "SUPPORTS", (3,))
    report = bench.run("scatter", small=True)
    assert report.passed and report.frame.passed.count() == 5, report
    assert report.frame.dropna(subset="published").set_index("case").published.to_dict() == {
        "gather": 2.0,
        "blocked layout": 4.45,
    }
    table = report.frame.pivot(index="case", columns="quantity", values="ours")
    assert table.filter(like="time with").count().tolist() == [5, 5]
    conflicts, sectors = (table.filter(like=text).iloc[:, 0] for text in ("conflicts", "request, particles"))
    assert conflicts["naive atomics"] == pytest.approx(32 - (32 / 8 + 1), abs=1)
    assert conflicts["gather"] == 0 and conflicts["blocked layout"] < 2
    assert sectors["naive atomics"] == sectors["blocked layout"] == 4 and sectors["indirect shuffling"] > 24
