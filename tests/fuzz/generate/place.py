"""The file being written, and what may be written at one place in it."""

import itertools

import attrs
import numpy as np


class Draft:
    """The statements so far, and the values that will be set from outside."""

    def __init__(self, random):
        self.random = random
        self.statements, self.values, self.memories = [], {}, {}
        self.arrays, self.maps = {}, {}
        self.nesting = 0  # of integrals, which bounds the size of a state that is quick to run
        self.reads_positions = self.has_ode = self.sees_tokens = False
        self._numbers = itertools.count()

    def fresh(self, letter):
        return f"{letter}{next(self._numbers)}"

    def numpy_random(self):
        return np.random.default_rng(self.random.randrange(1000))


@attrs.frozen
class Place:
    draft: Draft
    depth: int  # how many more levels of expression may follow
    variables: tuple = ()  # (text, shape), the innermost last
    measures: tuple = ()  # (name, width, the kind of map that may push it or None)
    positions: tuple = ()
    counters: tuple = ()  # (name, start, stop)
    nesting: int = 0
    smooth: bool = False  # inside a velocity, which a fixed step has to integrate well

    def chance(self, share):
        return self.draft.random.randrange(100) >= 100 - 100 * share  # so that Hypothesis shrinks towards no

    def one(self, *options):
        return options[self.draft.random.randrange(len(options))]

    def weighted(self, weights):
        return self.one(*[option for option, weight in weights.items() for _ in range(weight)])

    def size(self):
        return self.one(1, 2, 2, 3, 3, 4, 5) if not self.chance(0.04) else self.one(8, 9, 16, 17, 33, 70, 130)

    def but(self, **changes):
        return attrs.evolve(self, **changes)

    def deeper(self):
        return self.but(depth=self.depth - self.one(1, 1, 2))

    def knowing(self, name, shape):
        return self.but(variables=(*self.variables, (name, shape)))

    def closed(self):
        """The same place without what depends on a token or a context."""
        return self.but(variables=(), measures=(), positions=())

    def counting(self, least=1):
        """The text of `i in a..b`, its length, and the place inside."""
        name, start, length = self.draft.fresh("i"), self.one(0, 0, 0, 1, -1), self.one(2, 3, 1, least)
        inside = self.but(counters=(*self.counters, (name, start, start + length)))
        return f"{name} in {start}..{start + length}", length, inside

    def position(self):
        self.draft.reads_positions = True
        return self.one(*self.positions[-2:])


class Holes:
    """Fills a template: each `{name}` is a new call of that function, or that fixed value."""

    def __init__(self, **fillers):
        self.fillers = fillers

    def __getitem__(self, name):
        return self.fillers[name]() if callable(self.fillers[name]) else self.fillers[name]


def fill(template, **fillers):
    return template.format_map(Holes(**fillers))


def listed(items):
    return ", ".join(map(str, items))


def space(shape):
    return f"R^({listed(shape)})" if shape else "R"


def number(place):
    return place.one("1", "2", "0.5", "0.1", "0.3", "1.5", "3", "0.25", "(-1)", "(-0.7)", "0", "pi")


def count(place):
    """A number of steps: written out, or a param."""
    steps = place.one(2, 1, 2, 3, 0, 4)
    if place.chance(0.75):
        return str(steps)
    name = place.draft.fresh("k")
    place.draft.statements.append(f"param {name} : R")
    place.draft.values[name] = float(steps)
    return name


def constant(place, shape):
    """A value that depends on no token."""
    draft, sizes = place.draft, listed(shape)
    if not shape and place.chance(0.7):
        return place.one(*place.counters)[0] if place.counters and place.chance(0.4) else number(place)
    if place.counters and place.chance(0.4):
        name, _, stop = place.one(*place.counters)
        if shape and place.chance(0.3):
            return f"randn({sizes}, seed={name} + 1)"
        return f"{declared(place, (max(stop, 1), *shape))}[{name}]"
    if shape and place.chance(0.15):
        special = [f"ones({sizes})", f"zeros({sizes})", f"randn({sizes}, seed={draft.random.randrange(9)})"]
        special += [f"eye({shape[0]})"] * 3 * (shape == shape[:1] * 2)
        special += [f"linspace(-1, {number(place)}, {sizes})"] * (len(shape) == 1)
        special += [str(draft.numpy_random().integers(-2, 3, shape).tolist())] * 2 * int(np.prod(shape) < 10)
        return place.one(*special)
    return declared(place, shape)


def declared(place, shape):
    draft = place.draft
    if shape in draft.arrays and place.chance(0.4):
        return draft.arrays[shape]
    name = draft.arrays[shape] = draft.fresh("haAW"[min(len(shape), 3)])
    if shape and place.chance(0.25):
        keyword, seed = place.one("let", "param"), draft.random.randrange(9)
        draft.statements.append(f"{keyword} {name} = randn({listed(shape)}, seed={seed}) / sqrt({shape[-1]})")
    else:
        draft.statements.append(f"param {name} : {space(shape)}")
        draft.values[name] = draft.numpy_random().standard_normal(shape) / np.sqrt(shape[-1] if shape[1:] else 1)
    return name


def memory(place, width):
    draft = place.draft
    for name, known in draft.memories.items():
        if known == width and place.chance(0.6):
            return name
    name = draft.fresh("source")
    if place.chance(0.2):
        draft.statements.append(f"memory {name} : P(R^{width}) = gaussian(3, {width}, seed={place.one(0, 1, 2)})")
    else:
        draft.statements.append(f"memory {name} : P(R^{width})")
        draft.memories[name] = width
    return name
