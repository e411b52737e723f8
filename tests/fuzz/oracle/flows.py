"""Solves a flow with LSODA, which shares nothing with dia's solver, in steps too short to miss an event."""

import attrs
import numpy as np
import scipy.integrate

SAMPLES = 100  # for the length of a path


@attrs.frozen(eq=False)
class Flow:
    velocity: object  # a function of the points, which are columns
    duration: float
    units: np.ndarray  # the scale of each entry
    longest_step: float = 0.0  # 0 for no limit

    def solve(self, start, speeds=1):
        """The end, and how far each entry has travelled. `speeds` multiplies the entries of the velocity."""

        # The unknown is the displacement, so that a point far from 0 is solved as well as any other.
        def slope(displacement, time):
            return (speeds * self.velocity((start + displacement.reshape(start.shape)).T).T).ravel()

        tolerance = (1e-13 * self.units + np.finfo(float).eps * np.abs(start)).ravel()
        limits = {"rtol": 1e-11, "atol": tolerance, "hmax": self.longest_step, "mxstep": 20_000}
        times = np.linspace(0, self.duration, SAMPLES)
        path, notes = scipy.integrate.odeint(slope, np.zeros(start.size), times, full_output=True, **limits)
        assert notes["message"] == "Integration successful.", notes["message"]
        path = path.reshape(-1, *start.shape)
        return start + path[-1], np.abs(np.diff(path, axis=0)).sum(axis=0)
