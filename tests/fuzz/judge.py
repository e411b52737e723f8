"""Runs a case on the oracle and on dia, and says whether they agree."""

import contextlib
import functools
import traceback

import attrs
import numpy as np

import dia
from fuzz.oracle import evaluator, rounding
from fuzz.oracle.maps import Measure
from fuzz.ways import WAYS, state_of

BUDGET = 20_000  # nodes of the tree that the oracle may visit
ROUNDINGS = 64  # the error that is always allowed, in units of the last place of the entry
ODE_ERROR = {np.float64: 2e-6, np.float32: 1e-4}
SPREADS = 16  # further error is allowed up to this many times what disturbances do to the oracle
DISTURBANCES = 25  # at most: they stop once the error is explained
USELESS = {np.float64: 1e-4, np.float32: 2e-2}  # a comparison that needs more than this shows nothing

AGREED, FAULTED, SENSITIVE = "agreed", "both faulted", "agreed within the oracle's sensitivity"
ILL_CONDITIONED, UNSPECIFIED, COSTLY = "set aside: ill-conditioned", "set aside: unspecified", "set aside: too costly"
# The kinds of Disagreement in which dia gives an answer, and it is wrong.
WRONG = ("values differ", "shapes differ", "a fault is missed", "a false claim holds", "a true claim fails")
WRONG += ("one of two readings is taken",)


class Disagreement(AssertionError):
    """`kind` stays the same while a case is reduced."""

    def __init__(self, way, kind, detail=""):
        super().__init__(f"{way}: {kind}\n{detail}")
        self.way, self.kind = way, kind


@contextlib.contextmanager
def reporting(way):
    """Makes a Disagreement of an exception from dia."""
    try:
        yield
    except dia.DiaError as error:
        raise Disagreement(way, f"refused: {error.message[:30]}", error) from None
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Disagreement(way, f"{type(error).__name__} in {place.name}", traceback.format_exc(-8)) from None


def difference(way, found, expected, allowed):
    """The Disagreement on the entry that is furthest past what it is allowed."""
    with np.errstate(all="ignore"):
        error = np.abs(found - expected)
        place = np.unravel_index(np.argmax(np.where(error > allowed, error / allowed, 0)), error.shape)
    detail = f"row {place[0]}, entry {place[1]}: {found[place]}, expected {expected[place]}"
    return Disagreement(
        way, "values differ", f"{detail}; error {float(error[place]):.1e}, allowed {float(allowed[place]):.1e}"
    )


def merged(tokens, by_position=True, apart=False):
    """The measure with copies of a token as one, unless kept `apart`, and each token's place there: -1 for padding."""
    count = len(tokens.points)
    weights = np.ones(count) if tokens.weights is None else tokens.weights
    positions = np.arange(count) if tokens.positions is None else tokens.positions
    real = weights > 0
    keys = np.column_stack([np.arange(count) * apart, tokens.points.astype(float), positions * by_position])[real]
    distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
    places = np.full(count, -1)
    places[real] = inverse.ravel()
    masses = np.bincount(places[real], weights[real]) / weights.sum()
    return Measure.of(distinct[:, 1:-1], masses, distinct[:, -1]), places


def parted(case, draws):
    """The case with equal points a last digit apart, as a matrix product may leave them. Copies form two groups."""
    eps = float(np.finfo(case.context.points.dtype).eps)

    def of(tokens):
        positions = np.arange(len(tokens.points)) if tokens.positions is None else tokens.positions
        ranks = np.unique(positions * case.reads_positions, return_inverse=True)[1]
        groups = draws.integers(2, size=len(ranks)) + 2 * (ranks % 3)
        return attrs.evolve(tokens, points=tokens.points * (1 + eps * groups[:, None]))

    memories = {name: of(tokens) for name, tokens in case.memories.items()}
    return attrs.evolve(case, context=of(case.context), queries=case.queries * (1 - eps), memories=memories)


@attrs.frozen(eq=False)
class Expected:
    rows: np.ndarray | None  # of the tokens that aren't padding, then of the queries; None for a fault
    may_fault: bool
    gaps: set


class Runs:
    """A case as dia runs it. A subclass has the `verdict` on an outcome."""

    def __init__(self, case):
        self.case, self.dtype = case, case.context.points.dtype.type
        self.using = functools.cache(lambda backend, simplify: self.main.using(backend, simplify))

    @functools.cached_property
    def main(self):
        return dia.loads(self.case.text, **self.case.values).main

    @functools.cached_property
    def state(self):
        return state_of(self.case)

    def run(self, way):
        """The verdict on one way to run the case. Raises a Disagreement."""
        with reporting(way):
            state = self.state
        return self.verdict(way, self.outcome(way, state))

    def possible(self, ways):
        """A PyTorch module refuses an ode."""
        return [way for way in ways if not (self.case.has_ode and way.startswith("torch"))]

    def outcome(self, way, state):
        """The moved tokens and then the queries, or the RunError."""
        how, *settings = WAYS[way]
        with reporting(way):
            try:
                points, queries = how(self.using(*settings), state)
            except dia.RunError as error:
                return error
            except dia.DiaError as error:
                # The checker meets a bad index first if it is constant.
                if error.message.startswith(("an index", "index ")):
                    return dia.RunError(error.message)
                raise
        if points.dtype != self.dtype or not np.isfinite(points).all():
            raise Disagreement(way, "the points aren't finite numbers of the context's precision", points)
        return points if queries is None else np.concatenate([points, queries])

    def verdicts(self, ways):
        """Pairs of a way and its verdict. Raises a Disagreement."""
        for way in self.possible(ways):
            yield way, self.run(way)


class Trial(Runs):
    """Judges a case by the oracle that takes one point at a time."""

    def __init__(self, case, budget=BUDGET):
        super().__init__(case)
        self.budget, self.disturbed = budget, functools.cache(self.expect)
        self.expected = self.expect(0)

    def verdicts(self, ways):
        yield from super().verdicts(ways)
        yield from self.independence(self.possible(["numpy", *ways])[-1], np.random.default_rng(0)).items()

    def expect(self, seed):
        by_row, cancels = DISTURBANCES // 2 < seed < DISTURBANCES, seed == DISTURBANCES
        case = parted(self.case, np.random.default_rng(seed)) if by_row else self.case
        distinct = case.reads_positions, case.sees_tokens
        context, places = merged(case.context, *distinct)
        given = {name: merged(tokens, *distinct)[0] for name, tokens in case.memories.items()}
        given |= {name: np.array(value, float)[()] for name, value in case.values.items()}
        given["width"] = float(case.context.points.shape[1])
        queries = list(zip(case.queries.astype(float), case.query_positions.tolist(), strict=True))
        with rounding.evaluation(self.budget * (16 if seed else 1), self.dtype, seed, by_row, cancels) as notes:
            rows = evaluator.lift(case.text, given, context, queries)
            if rows is not None and seed:
                rows = rounding.inexact(rows)
        if rows is not None:
            rows = np.concatenate([rows[places[places >= 0]], rows[len(context.positions) :]])
        return Expected(rows if rows is not None and np.isfinite(rows).all() else None, notes.may_fault, notes.gaps)

    def outcome(self, way, state):
        """Padding is left out."""
        found = super().outcome(way, state)
        return (
            found
            if isinstance(found, dia.RunError)
            else np.delete(found, np.flatnonzero(state.context.weights == 0), 0)
        )

    def verdict(self, way, found, part=slice(None)):
        expected, faulted = self.expected, isinstance(found, dia.RunError)
        if faulted and (expected.rows is None or expected.may_fault):
            return FAULTED
        comparable = not faulted and expected.rows is not None
        if comparable:
            rows = expected.rows[part]
            if found.shape != rows.shape:
                raise Disagreement(way, "shapes differ", f"{found.shape}, expected {rows.shape}")
            limits, scale = np.finfo(self.dtype), np.maximum(1, np.abs(rows).max(axis=1, keepdims=True))
            error, allowed = np.abs(found - rows), ROUNDINGS * float(limits.eps) * np.abs(rows) + float(limits.tiny)
            if self.case.has_ode:
                allowed = allowed + ODE_ERROR[self.dtype] * scale
            if (error <= allowed).all():
                return AGREED
        spread = 0
        for seed in range(1, DISTURBANCES + 1):
            try:
                other = self.disturbed(seed)
            except rounding.TooCostly:
                return COSTLY
            if expected.gaps or other.gaps:
                return UNSPECIFIED
            if (other.rows is None) != (expected.rows is None) or (faulted and other.may_fault):
                return ILL_CONDITIONED
            if comparable:
                spread = np.maximum(spread, np.abs(other.rows[part] - rows))
                is_lost = (spread > scale).any(axis=1, keepdims=True)  # no digit of the point is left
                if ((error <= allowed + SPREADS * spread) | is_lost).all():
                    return SENSITIVE if (error <= USELESS[self.dtype] * scale).all() else ILL_CONDITIONED
        if not comparable:
            raise Disagreement(way, *(("a fault too many", found) if faulted else ("a fault is missed", found[:3])))
        raise difference(way, found, rows, np.where(is_lost, np.inf, allowed + SPREADS * spread))

    def independence(self, way, draws):
        """Without the queries, and for a causal map with other later tokens, the rest must still match the oracle."""
        case, real = self.case, self.state.context.weights > 0
        if self.expected.rows is None or self.expected.may_fault:
            return {}
        alone = attrs.evolve(case, queries=case.queries[:0], query_positions=case.query_positions[:0])
        verdicts = {}
        if len(case.queries):
            found = self.outcome(way, state_of(alone))
            verdicts["without the queries"] = self.verdict(f"{way}, without the queries", found, slice(real.sum()))
        positions = self.state.context.positions
        later = positions > draws.choice(positions[real])
        if later.any() and str(self.main.type).startswith("causal"):
            points, weights = case.context.points.copy(), self.state.context.weights.copy()
            points[later & real] += draws.standard_normal(points[later & real].shape).astype(self.dtype)
            weights[later] *= 3
            context = attrs.evolve(case.context, points=points, weights=weights)
            found = self.outcome(way, state_of(attrs.evolve(alone, context=context)))
            if not isinstance(found, dia.RunError):  # which a changed token may well cause
                earlier = np.flatnonzero(~later[real])
                verdicts["with other later tokens"] = self.verdict(f"{way}, later tokens", found[earlier], earlier)
        return verdicts


def affordable(case):
    """The trial of a case, on fewer tokens if the oracle needs that; None if even one is too many."""
    for count in None, 3, 2, 1:
        with contextlib.suppress(rounding.TooCostly):
            return Trial(case if count is None else with_first(case, count), BUDGET * (1 + 2 * case.has_ode))
    return None


def with_first(case, count):
    memories = {name: tokens.first(count) for name, tokens in case.memories.items()}
    queries = {"queries": case.queries[:1], "query_positions": case.query_positions[:1]}
    return attrs.evolve(case, context=case.context.first(count), memories=memories, **queries)
