"""Ways to divide a mesh into patches: the faces that they cut, the halos that they leave, and their time.

    python benchmarks/mesh_partitioners.py [--patch-size N] [FILE ...]

Without files it takes a generated cube and a generated knot. METIS is included if pymetis is installed.
"""

import argparse
import importlib.util
import time
from pathlib import Path

import numba
import numpy as np
from mesh_scaling import shuffled_box
from scipy import sparse

from labkit.layouts.mesh_files import read_mesh
from labkit.layouts.meshes.partition import bisect, centres_of
from labkit.layouts.meshes.patches import MeshPatches
from labkit.layouts.meshes.topology import VERTS, Topology


def knot():
    """A long bar, twisted and tied into a trefoil, so that no axis suits it."""
    points, cells = shuffled_box(12, 12, 240)
    x, y, t = points[:, 0] / 12 - 0.5, points[:, 1] / 12 - 0.5, points[:, 2] / 240 * 6.2
    radius = 2 + np.cos(3 * t) + x * np.cos(t) - y * np.sin(t)
    height = np.sin(3 * t) + x * np.sin(t) + y * np.cos(t)
    return np.column_stack([radius * np.cos(2 * t), radius * np.sin(2 * t), height]), cells


def in_chunks(order, size):
    patches = np.empty(len(order), np.int32)
    patches[order] = np.arange(len(order)) // size
    return patches


def bisection(points, topology, size):
    return bisect(centres_of(points, topology.elements), size, lambda _: None)


def z_order(points, topology, size):
    centres = centres_of(points, topology.elements)
    cells = (centres / centres.max() * 1023).astype(np.int32)
    keys = sum((row >> bit & 1) << 3 * bit + axis for bit in range(10) for axis, row in enumerate(cells))
    return in_chunks(np.argsort(keys), size)


def adjacency(topology):
    peers = topology.relation(topology.top, topology.top)
    return peers.starts, peers.targets


@numba.njit("i4[:](i4[:], i4[:], i4[:], i8)")
def grown(starts, targets, seeds, size):
    patches, queue, patch = np.full(len(seeds), -1, np.int32), np.empty(size, np.int32), 0
    head = tail = 0
    for seed in seeds:
        if patches[seed] < 0:
            if tail == size:
                head, tail, patch = 0, 0, patch + 1
            patches[seed], queue[tail], tail = patch, seed, tail + 1
            while head < tail:
                for other in targets[starts[queue[head]] : starts[queue[head] + 1]]:
                    if patches[other] < 0 and tail < size:
                        patches[other], queue[tail], tail = patch, other, tail + 1
                head += 1
    return patches


def breadth_first(points, topology, size):
    starts, targets = adjacency(topology)
    graph = sparse.csr_array((np.ones(len(targets), bool), targets, starts))
    return grown(starts, targets, sparse.csgraph.reverse_cuthill_mckee(graph, True).copy(), size)


def metis(points, topology, size):
    import pymetis

    parts = -(-len(topology.elements) // size)
    return np.array(pymetis.part_graph(parts, pymetis.CSRAdjacency(*adjacency(topology)))[1], np.int32)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--patch-size", type=int, default=1024)
    args = parser.parse_args()
    meshes = {path.name: read_mesh(path) for path in args.files}
    methods = [bisection, z_order, breadth_first, *[metis] * bool(importlib.util.find_spec("pymetis"))]
    print("| Mesh | Method | Cut | Vertices cached per vertex | Largest patch | CPU time, ms |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (points, elements) in (meshes or {"cube": shuffled_box(32, 32, 32), "knot": knot()}).items():
        for method in methods:
            topology, started = Topology(len(points), elements.astype(np.int32)), time.process_time()
            owners = method(points, topology, args.patch_size)
            seconds, (starts, targets) = time.process_time() - started, adjacency(topology)
            cut = np.mean(np.repeat(owners, np.diff(starts)) != owners[targets])
            halo = MeshPatches(topology, owners, args.patch_size).halo(topology.top, VERTS)
            cached = 1 + len(halo.slots) / len(points)
            print(
                f"| {name}, {len(elements):,} | {method.__name__} | {cut:.1%} | "
                f"{cached:.2f} | {np.bincount(owners).max()} | {seconds * 1e3:.0f} |"
            )


if __name__ == "__main__":
    main()
