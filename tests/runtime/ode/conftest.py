import pytest

from dia_runtime.ode.system import System


@pytest.fixture
def velocities(monkeypatch):
    """A list that gets an entry each time that a velocity is computed."""
    calls, velocity = [], System.velocity

    def counted(system, fraction, points):
        calls.append(fraction)
        return velocity(system, fraction, points)

    monkeypatch.setattr(System, "velocity", counted)
    return calls
