"""Compare the back ends on the random programs of a range of seeds: `python -m tests.fuzz 0 1000`."""

import argparse
import faulthandler
import os
import sys
import tempfile
from pathlib import Path

from labkit.runtime.cuda import stream
from tests.cuda.emulator import Emulator
from tests.fuzz.calls import program_with_calls
from tests.fuzz.comparison import faults, ways, ways_on_one_thread
from tests.fuzz.in_place import in_place_program
from tests.fuzz.irregular import divergent_program, serial_program
from tests.fuzz.programs import random_program
from tests.fuzz.sequences import outcome, random_sequence
from tests.fuzz.shrinking import shrunk


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument(
        "--cuda-every", type=int, default=8, metavar="N", help="emulate CUDA on every Nth seed"
    )
    parser.add_argument(
        "--shrink", action="store_true", help="drop the statements that a fault does not need"
    )
    parser.add_argument(
        "--in-place", action="store_true", help="loops whose iterations depend on each other, on one thread"
    )
    parser.add_argument("--calls", action="store_true", help="move statements into real functions")
    parser.add_argument("--divergent", action="store_true", help="nests of loops that end at different times")
    parser.add_argument("--serial", action="store_true", help="serial loop nests that work in place")
    parser.add_argument(
        "--fused", action="store_true", help="sequences of launches, with and without a block"
    )
    given = parser.parse_args()
    faulthandler.enable()
    os.environ["LABKIT_VERIFY_IR"] = "1"
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        stream._opened = stream.Stream(Emulator(Path(folder)))
        for seed in range(given.first, given.end):
            print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)  # In case it crashes.
            if given.fused:
                source = random_sequence(seed)
                if outcome(source, seed, fused=True)[0] != outcome(source, seed, fused=False)[0]:
                    failed.append(seed)
                    print(f"# seed {seed}\n{source}", flush=True)
                continue
            source, chosen = random_program(seed), ways(seed, cuda=seed % given.cuda_every == 0)
            if given.in_place:
                source, chosen = in_place_program(seed), ways_on_one_thread(seed)
            if given.calls:
                source = program_with_calls(seed, in_place=given.in_place)
            if given.divergent:
                source = divergent_program(seed)
            if given.serial:
                source, chosen = serial_program(seed), ways_on_one_thread(seed)
            if found := list(faults(source, seed, chosen, aarch64=seed % 3 == 0)):
                failed.append(seed)
                for way, fault in found:
                    print(f"# seed {seed}, {way.name}: {fault}\n#   {way.options}")
                print(shrunk(source, seed, chosen[0], *found[0]) if given.shrink else source, flush=True)
    print(f"{given.end - given.first} programs; failed: {failed or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
