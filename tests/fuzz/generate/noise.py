"""Programs with noise, each with a twin for the oracle in which every draw is a row of a param.

In the twin a token's position is its row, every loop is a `stack` whose variable picks the step's draws, and `sde` is
written out. So the generator says which draws are the same, and the oracle's own Philox gives their numbers.
"""

import itertools

import attrs
import numpy as np

from fuzz.generate import maps
from fuzz.generate.cases import Case, Tokens, some_points, source
from fuzz.generate.place import Draft, Place, listed, space
from fuzz.oracle.noise import draw


def noisy_case(random):
    """The case, its twin, and the seed."""
    place = Place(Draft(random), 1)
    d, count, asked, seed = place.one(1, 2, 3, 5), place.one(1, 2, 3, 5), place.one(0, 1, 2), random.randrange(2**48)
    writer = Writer(place, d, count + asked, seed)
    text, write_twin = writer.some_map(place.one(1, 2, 2))
    twin = write_twin(())
    dtype = place.one(np.float64, np.float64, np.float32)
    weights = place.one(None, place.draft.numpy_random().random(count) + 0.05)
    context = Tokens(place.draft.numpy_random().standard_normal((count, d)).astype(dtype), weights, None)
    queries = some_points(place, asked, d, dtype, context.points)
    memories = {name: Tokens(np.eye(2, c, dtype=dtype), None, None) for name, c in place.draft.memories.items()}
    plain = source(place, d, "").removesuffix("map main = ")
    text = "\n".join([plain, *writer.definitions, f"map main = {text}"])
    params = [f"param {name} : {space(table.shape)}" for name, table in writer.tables.items()]
    quoted = [f"# {line}" for line in (f"The twin, at the seed {seed}, of:", *text.splitlines())]
    twin = "\n".join([*quoted, plain, *params, f"map main = {twin}"])
    case = Case(text, place.draft.values, context, queries, np.arange(asked) + float(count), memories)
    return case, attrs.evolve(case, text=twin, values=case.values | writer.tables), seed


class Writer:
    """Each method gives a map's text, and a function from the loops around one use of it to that use's twin."""

    def __init__(self, place, d, rows, seed):
        self.place, self.d, self.rows, self.seed, self.tables = place, d, rows, seed, {}
        self.definitions = []

    def drawn(self, loops, shape, is_common=False):
        """Draws are numbered in the order in which a query meets them."""
        name, ranges = f"ξ{len(self.tables)}", [steps for _, steps in loops]
        each = [draw(self.seed, len(self.tables), steps, self.rows, shape) for steps in itertools.product(*ranges)]
        self.tables[name] = np.reshape(each, (*map(len, ranges), self.rows, *shape))
        indices = [f"{variable} - {steps.start}" for variable, steps in loops]
        return f"{name}[{listed([*indices, 0 if is_common else 's'])}]"

    def some_map(self, depth):
        ways = [self.composed, self.twice, self.added, self.power, self.stack, self.pushed]
        return self.place.one(*ways)(depth - 1) if depth else self.place.one(self.kick, self.kick, self.sde)()

    def part(self, depth):
        if self.place.chance(0.3):
            text = self.plain()
            return text, lambda loops: text
        return self.some_map(depth)

    def plain(self):
        return f"(tanh ◇ {maps.simple(self.place.but(smooth=True), self.d, self.d, self.place.one('any', 'causal'))})"

    def kick(self):
        d = self.d
        body, draws = self.place.one(
            ("x + 0.3 * {}", [((d,), False)]),
            ("x * {} + {}", [((), False), ((d,), True)]),
            ("{} @ x / 2", [((d, d), True)]),
            ("{} @ mean(μ) + {}", [((d, d), False), ((), False)]),
            ("let ζ = {} in mean(y - ζ for y in μ softmax dot(ζ, y))", [((d,), False)]),
            ("if x[0] > 0 then x + {} else x - {}", [((d,), False), ((d,), False)]),
        )
        calls = [f"{'common_' * is_common}noise({listed(shape)})" for shape, is_common in draws]
        return (
            f"((μ, x, s) => {body.format(*calls)})",
            lambda loops: f"((μ, x, s) => {body.format(*[self.drawn(loops, *each) for each in draws])})",
        )

    def sde(self):
        d, v, steps, variable = self.d, self.plain(), self.place.one(1, 2, 3), self.place.draft.fresh("i")
        σ, product, shape = self.place.one(
            ("0.5", "0.5 * {}", (d,)),
            (f"linspace(1, 2, {d})", f"linspace(1, 2, {d}) * {{}}", (d,)),
            (f"randn({d}, 2, seed=3)", f"randn({d}, 2, seed=3) @ {{}}", (2,)),
            ("center", "(x - mean(μ)) * {}", (d,)),
            ("z => sum(cos(z))", "sum(cos(x)) * {}", (d,)),
            ("(ν, z) => outer(z, mean(ν))", "outer(x, mean(μ)) @ {}", (d,)),
        )

        def twin(loops):
            kick = product.format(self.drawn((*loops, (variable, range(steps))), shape))
            return f"stack((μ, x, s) => x + 0.04 * {v}(μ, x, s) + 0.2 * ({kick}) for {variable} in 0..{steps})"

        return f"sde({v}, {σ}, 0.04, {steps})", twin

    def composed(self, depth):
        return self._then(self.part(depth), self.some_map(depth))

    def twice(self, depth):
        """One definition, used twice."""
        (text, twin), name = self.some_map(depth), self.place.draft.fresh("noisy")
        self.definitions.append(f"map {name} = {text}")
        return self.place.one(self._then, self._sum)((name, twin), (name, twin))

    def added(self, depth):
        return self._sum(self.some_map(depth), self.part(depth))

    def _then(self, first, second):
        def twin(loops):
            earlier = first[1](loops)  # its draws come first
            return f"({second[1](loops)} ◇ {earlier})"

        return f"({second[0]} ◇ {first[0]})", twin

    def _sum(self, left, right):
        return f"({left[0]} - {right[0]})", lambda loops: f"({left[1](loops)} - {right[1](loops)})"

    def power(self, depth):
        return self._loop(depth, 0, lambda text, variable, steps: f"({text}^{len(steps)})")

    def stack(self, depth):
        return self._loop(depth, self.place.one(0, 1, -1), _stack)

    def _loop(self, depth, start, written):
        (text, twin), variable = self.some_map(depth), self.place.draft.fresh("i")
        steps = range(start, start + self.place.one(1, 2, 3))
        return written(text, variable, steps), lambda loops: _stack(twin((*loops, (variable, steps))), variable, steps)

    def pushed(self, depth):
        text, twin = self.some_map(depth)
        form = "((μ, x) => x - mean(push({}, μ)))"
        return form.format(text), lambda loops: form.format(twin(loops))


def _stack(layer, variable, steps):
    return f"stack({layer} for {variable} in {steps.start}..{steps.stop})"
