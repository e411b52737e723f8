"""Times dia's start-up against `python -c 'import numpy'`, and exits 1 if a goal is missed.

Each command runs in turn, 15 times, and the medians are compared. Bytecode is cached, as in an installed package.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DIA = str(Path(sys.executable).with_name("dia"))
COMMANDS = {
    "import numpy": ([sys.executable, "-c", "import numpy"], None),
    "import dia": ([sys.executable, "-c", "import dia"], 3),
    "import dia, with dia.load": ([sys.executable, "-c", "import dia; dia.load"], 3),
    "dia eval '1 + 1'": ([DIA, "eval", "1 + 1"], 4),
    "dia eval '1 + 1' --json": ([DIA, "eval", "1 + 1", "--json"], None),
}


def seconds(command, environment):
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [[seconds(command, environment) for command, _ in COMMANDS.values()] for _ in range(16)]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    missed = False
    for (name, (_, goal)), median in zip(COMMANDS.items(), medians, strict=True):
        ratio = median / medians[0]
        print(f"{name:26} {1000 * median:5.0f} ms  {ratio:4.2f}" + (f"  (goal: under {goal})" if goal else ""))
        missed = missed or bool(goal and ratio >= goal)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
