"""The long run: generated programs against the oracle, and damaged inputs. Exits 1 if anything fails.

A program is decided by its seed, so `--seed N --count 1` repeats the one that failed.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

from fuzz import damage, judge
from fuzz.generate.cases import some_case
from fuzz.reduce import described, reduced

CHUNK = 20
ONE_IN = 3
FURTHER = [way for way in judge.WAYS if not way.startswith("numpy")]


def ways_for(seed, one_in):
    """Compiling costs far more than running, so the further ways take turns. With `one_in` 0, all are taken."""
    if not one_in:
        return list(judge.WAYS)
    turn, waiting = divmod(seed, one_in)
    return ["numpy", "numpy as written"] + ([] if waiting else [FURTHER[turn % len(FURTHER)]])


def try_programs(seeds, one_in=ONE_IN):
    """Counts of (way, verdict), and a report on each failure."""
    counts, reports = collections.Counter(), []
    for seed in seeds:
        trial = judge.affordable(some_case(random.Random(seed)))
        if trial is None:
            counts["oracle", judge.COSTLY] += 1
            continue
        ways = trial.possible(ways_for(seed, one_in))
        try:
            for way in ways:
                counts[way, trial.run(way)] += 1
            counts.update(trial.independence(ways[-1], np.random.default_rng(seed)).items())
        except judge.Disagreement as failure:
            counts[failure.way, "FAILED"] += 1
            case, failure = reduced(trial.case, failure)
            reports.append(f"program {seed}, {failure}\n{described(case)}")
    return counts, reports


def try_damage(seeds):
    counts, reports = collections.Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        try_file = functools.partial(damage.try_file, folder=folder)
        attempts = {"source": damage.try_source, "types": damage.try_nonsense, "files": try_file}
        for seed in seeds:
            for name, attempt in attempts.items():
                notes = []
                try:
                    verdict = "gave a result" if attempt(random.Random(seed), notes) else "gave a DiaError"
                except (Exception, damage.Hang):
                    verdict = "FAILED"
                    reports.append("\n".join([f"damaged {name} {seed}", *map(ascii, notes), traceback.format_exc(-6)]))
                counts[f"damaged {name}", verdict] += 1
    return counts, reports


def summary(counts):
    rows = collections.defaultdict(list)
    for (way, verdict), count in sorted(counts.items()):
        rows[way].append(f"{count} {verdict}")
    return "\n".join(f"{way}: {', '.join(parts)}" for way, parts in rows.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many programs, and damaged inputs of each kind")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--one-in", type=int, default=ONE_IN, help="how few programs run on more than NumPy")
    parser.add_argument("--every-way", action="store_const", const=0, dest="one_in", help="run each in every way")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    total, failures = collections.Counter(), 0
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # each job has one core
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for work in functools.partial(try_programs, one_in=options.one_in), try_damage:
            for chunk, (counts, reports) in zip(chunks, pool.map(work, chunks), strict=True):
                total, failures = total + counts, failures + len(reports)
                for report in reports:
                    print(report, end="\n\n", flush=True)
                if (chunk.stop - options.seed) % 1000 == 0:
                    print(f"up to seed {chunk.stop}: {failures} failed", file=sys.stderr)
    print(summary(total))
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
