"""The long run: generated programs against the oracles, and damaged inputs. Exits 1 if anything is reported.

A program is decided by its seed and its family, so `--seed N --count 1 --family NAME` repeats one.
"""

import argparse
import collections
import functools
import importlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import attrs

from fuzz import damage, judge
from fuzz.answers import BoundTrial
from fuzz.derivatives import DerivativeTrial
from fuzz.families import FAMILIES, FLOWS, family_of, trial_of
from fuzz.reduce import described, reduced
from fuzz.ways import WAYS

CHUNK = 20
ONE_IN = 3
FURTHER = [way for way in WAYS if not way.startswith("numpy")]
SECONDS = 5  # of the processor's time, for a program in up to three ways
REDUCING_SECONDS = 3
SKIPPING = 6  # times as long, since kernels that skip pairs are slow to compile


@attrs.frozen
class Report:
    family: str
    seed: int
    kind: str
    text: str

    @property
    def heading(self):
        return "WRONG" if self.kind in judge.WRONG else "other"

    def __str__(self):
        return f"{self.heading}: --family {self.family} --seed {self.seed}\n{self.text}\n"


def ways_for(family, seed, one_in):
    """Compiling costs far more than running, so the further ways take turns. With `one_in` 0, all are taken."""
    if not one_in:
        return list(WAYS)
    turn, waiting = divmod(seed, one_in)
    further = [] if waiting else [FURTHER[turn % len(FURTHER)]]
    if family in FLOWS:  # each way takes thousands of velocities, so there is only one; and PyTorch has no ode
        return [way for way in further if not way.startswith("torch")] or ["numpy"]
    if family == "neighbours":
        return ["native", "skipping"]
    if family == "streams":
        return ["numpy", "stream", "stream as written" if waiting else "native stream"]
    return ["numpy", "numpy as written", *further]


def try_programs(seeds, options):
    """Counts of (family or way, verdict), the seconds that each family took, and the reports."""
    counts, seconds, reports = collections.Counter(), collections.Counter(), []
    for seed in seeds:
        family = family_of(seed, options.family or list(FAMILIES))
        ways = options.way or ways_for(family, seed, options.one_in)
        if any(way.startswith("torch") for way in ways):
            importlib.import_module("torch")  # before the time limit starts
        start, verdicts = time.process_time(), []
        failure = try_program(family, seed, ways, verdicts, options.reduce)
        seconds[family] += time.process_time() - start
        counts[family, "reported" if failure else verdicts[0][1]] += 1
        counts.update((f"way {way}", verdict) for way, verdict in verdicts)
        reports += [Report(family, seed, *failure)] if failure else []
    return counts, seconds, reports


def try_program(family, seed, ways, verdicts, reducing_seconds):
    """Adds to `verdicts`. Gives the kind and the text of a report, or None."""
    trial = None
    try:
        with damage.in_time(SECONDS * max(1, len(ways) / 3) * (SKIPPING if "skipping" in " ".join(ways) else 1)):
            trial = trial_of(family, seed)
            verdicts.extend(trial.verdicts(ways) if trial else [("none", judge.COSTLY)])
    except judge.Disagreement as failure:
        case = trial.case
        if type(trial) in (judge.Trial, BoundTrial, DerivativeTrial):
            case, failure = reduced(case, failure, reducing_seconds, type(trial))
        return failure.kind, f"{failure}\n{described(case) if isinstance(trial, judge.Runs) else case.text}"
    except damage.Hang:
        return "out of time", f"out of time, after {verdicts}\n{trial.case.text if trial else 'in the oracle'}"
    except Exception:
        return "the judge failed", traceback.format_exc(-6)
    return None


def try_damage(seeds, options):
    counts, seconds, reports = collections.Counter(), collections.Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        try_file = functools.partial(damage.try_file, folder=folder)
        attempts = {
            "damaged source": damage.try_source,
            "damaged types": damage.try_nonsense,
            "damaged files": try_file,
        }
        for seed in seeds:
            for name, attempt in attempts.items():
                start, notes = time.process_time(), []
                try:
                    verdict = "gave a result" if attempt(random.Random(seed), notes) else "gave a DiaError"
                except (Exception, damage.Hang) as error:
                    verdict, text = "reported", "\n".join([*map(ascii, notes), traceback.format_exc(-6)])
                    reports.append(Report(name, seed, type(error).__name__, text))
                seconds[name] += time.process_time() - start
                counts[name, verdict] += 1
    return counts, seconds, reports


def summary(counts, seconds, reports):
    rows, totals = collections.defaultdict(list), collections.Counter()
    for (name, verdict), count in sorted(counts.items()):
        rows[name].append(f"{count} {verdict}")
        totals[name] += count
    for name, parts in rows.items():
        yield f"{name}: {', '.join(parts)}" + (
            f"; {seconds[name] / totals[name]:.3f} s each" if name in seconds else ""
        )
    yield f"processor time: {seconds.total():.0f} s"
    for heading, title in ("WRONG", "wrong numbers and verdicts"), ("other", "other reports"):
        kinds = collections.defaultdict(list)
        for report in reports:
            if report.heading == heading:
                kinds[report.family, report.kind].append(report.seed)
        yield f"\n{title}: {sum(map(len, kinds.values()))}"
        for (family, kind), seeds in sorted(kinds.items()):
            yield f"  {family}, {kind}: {len(seeds)}, on the seeds {' '.join(map(str, seeds[:12]))}"


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only this family, and no damaged inputs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--one-in", type=int, default=ONE_IN, help="how few programs run on more than NumPy")
    parser.add_argument("--every-way", action="store_const", const=0, dest="one_in", help="run each in every way")
    parser.add_argument("--way", action="append", choices=WAYS, help="run each in this way only")
    parser.add_argument("--reduce", type=float, default=REDUCING_SECONDS, help="the seconds for cutting a program down")
    return parser.parse_args()


def main():
    options = arguments()
    seeds = range(options.seed, options.seed + options.count)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    counts, seconds, reports = collections.Counter(), collections.Counter(), []
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # each job has one core
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for work in [try_programs] if options.family else [try_programs, try_damage]:
            results = pool.map(functools.partial(work, options=options), chunks)
            for chunk, (more_counts, more_seconds, more_reports) in zip(chunks, results, strict=True):
                counts, seconds, reports = counts + more_counts, seconds + more_seconds, reports + more_reports
                for report in more_reports:
                    print(report, flush=True)
                if (chunk.stop - options.seed) % 1000 == 0:
                    print(f"up to seed {chunk.stop}: {len(reports)} reports", file=sys.stderr)
    print(*summary(counts, seconds, reports), sep="\n")
    return int(bool(reports))


if __name__ == "__main__":
    sys.exit(main())
