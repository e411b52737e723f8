"""`grad`, `jacobian`, `variation` and `wgrad` as their definitions have them, by differences."""

import numpy as np
from scipy import special

from fuzz.oracle.maps import Map, Measure

STEP = 2.0**-14
# Of second order: a multiple of the step, and its weight. At a kink they disagree.
STENCILS = {
    "central": {-1: -0.5, 1: 0.5},
    "forward": {0: -1.5, 1: 2, 2: -0.5},
    "backward": {0: 1.5, -1: -2, -2: 0.5},
}


def slope(f, stencil, step=STEP):
    return sum(weight * np.asarray(f(multiple * step)) for multiple, weight in stencil.items()) / step


def derivatives(name):
    """The four names, on one of the stencils."""
    stencil = STENCILS[name]

    def jacobian(g):
        def at(z):
            units = np.eye(np.size(z)).reshape(-1, *np.shape(z))
            columns = [slope(lambda t, unit=unit: g(z + t * unit), stencil) for unit in units]
            return np.stack(columns, axis=-1).reshape(np.shape(columns[0]) + np.shape(z))[()]

        return at

    def variation(energy):
        def at(μ, x, s=0.0):
            def mixed(ε):
                weights = [*special.softmax(μ.logarithms) * (1 - ε), ε]
                return energy(Measure.of([*μ.points(), x], weights, [*μ.positions, s]))

            # No mass is negative, so here the stencils differ in their steps.
            return slope(mixed, STENCILS["forward"], STEP / (1 + list(STENCILS).index(name))) if μ.positions else np.nan

        at.arity = 3
        return at

    def wgrad(energy):
        return Map(lambda μ, x, s: jacobian(lambda z: variation(energy)(μ, z, s))(x))

    return {"grad": jacobian, "jacobian": jacobian, "variation": variation, "wgrad": wgrad}
