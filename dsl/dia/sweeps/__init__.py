"""Many runs of one model over a grid of values, observed at each frame and averaged on the way."""

from dia.sweeps.driver import sweep
from dia.sweeps.result import Failure, Sweep
from dia.sweeps.store import load_sweep

__all__ = ["Failure", "Sweep", "load_sweep", "sweep"]
