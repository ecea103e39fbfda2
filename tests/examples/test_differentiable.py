import pytest

from labkit.examples.crawler import Crawler
from labkit.examples.energy_forces import Jelly


def test_the_jelly_bounces_and_keeps_its_energy():
    jelly, energies, lowest = Jelly(4), [], []
    for _ in range(500):
        jelly.step()
        energies.append(jelly.total_energy())
        lowest.append(jelly.x.to_numpy()[..., 1].min())
    assert min(lowest) < 0.05 < lowest[-1]
    assert energies[-1] == pytest.approx(energies[0], rel=0.02)


def test_the_crawler_learns_to_move():
    crawler = Crawler(300)
    distances = [crawler.learn() for _ in range(12)]
    assert abs(distances[0]) < 0.02 and distances[-1] > 0.1
