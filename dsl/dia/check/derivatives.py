"""`grad`, `jacobian`, `variation` and `wgrad`.

The function is evaluated on a fresh variable, which is replaced by the argument only after differentiating. Otherwise
z and x would be one node in `grad(z => k(x, z))(x)`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dia.check.checker import Checker
from dia.check.kinds import as_array, as_measure, as_number, heading
from dia.check.limits import MAX_BODIES
from dia.check.maps import hole, placeholder
from dia.check.products import counting, joined, within
from dia.check.statics import check_fits, value_if_known
from dia.check.values import Builtin, Closure, Formula, MapValue, MeasureValue, Operand, Value, Variables, fresh_token
from dia_runtime.derivatives import NoDerivative, forward, reverse
from dia_runtime.derivatives.collecting import collected
from dia_runtime.derivatives.dependence import Active
from dia_runtime.derivatives.terms import ONE, Term, by_entries, hole_like, xp
from dia_runtime.derivatives.unrolling import size_of_step, unrolled
from dia_runtime.errors import Label, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Kind, Loop, Node, Reduction, bound, carrier_of, level, make, tokens
from dia_runtime.ir.size import entries
from dia_runtime.ir.walk import ordered

_FEW_ENTRIES = 8  # up to here, a pass forward for each entry costs less than writing out a loop
_MOST_UNROLLED = 5000  # nodes, where going forward would do as well


class _TooLong(Exception):
    """A loop isn't worth writing out."""


def of_function(checker: Checker, name: str, function: Operand) -> Value:
    """`grad(g)` or `jacobian(g)`."""
    if not isinstance(function.value, Closure | Builtin | MapValue):
        hints = [f"as in: {name}(z => {'norm(z)^2' if name == 'grad' else 'tanh(z)'})(x)"]
        raise checker.error(f"the argument of {name} must be a function", checker.label(function), hints=hints)
    _check_takes_one(checker, name, function, f"to hold the others fixed, write: {name}(z => k(x, z))")

    def derivative(checker: Checker, span: Span, argument: Operand) -> Node:
        if isinstance(argument.value, MeasureValue):
            hints = ["the gradient of a function of a measure is the map wgrad(E)"]
            raise checker.error(f"{name} needs a number or an array", checker.label(argument), hints=hints)
        point = as_array(checker, argument, f"the point at which {name} is taken", *[1] * (name == "jacobian"))
        # It varies over all that the point does, so that no binder within takes one of those levels.
        variable = make(
            ops.HOLE, tuple(point.free), point.shape, hole(name, function.value.free | point.free).attribute
        )
        value = _value(checker, name, function, Operand(variable, argument.span))
        with _refusals(checker, name, function.span):
            result = _jacobian(checker, _without_ranges(checker, value, variable), variable, function.span)
        check_fits(checker, result.shape, span)
        return build.substitute(_paid_for(checker, result, value, function.span), {variable: point})

    return Builtin(f"{name}({function.span.excerpt(30)})", ("x",), f"the {name} at x", derivative, function.value.free)


def _check_takes_one(checker: Checker, name: str, function: Operand, hint: str) -> None:
    value = function.value
    if isinstance(value, Closure) and (value.own or sum(each.default is None for each in value.lists[0]) > 1):
        label = Label(function.span, f"is {heading(value)}")
        raise checker.error(f"{name} needs a function of one parameter", label, hints=[hint])


def _value(checker: Checker, name: str, function: Operand, argument: Operand) -> Node:
    result = Operand(checker.call(function, [argument], {}, function.span), function.span)
    value = as_array(checker, result, f"what the function of {name} gives")
    if len(value.shape) != (name == "jacobian"):
        hints = ["for a function from vectors to vectors, write jacobian(g)"] * (name == "grad")
        if name == "jacobian":
            hints = ["reshape(…, m) makes a vector of an array" if value.shape else "for one number, write grad(g)"]
        wanted = "a vector" if name == "jacobian" else "a number"
        label = Label(function.span, f"gives a value in {checker.space(value)}")
        raise checker.error(f"{name} needs a function that gives {wanted}", label, hints=hints)
    return value


@contextmanager
def _refusals(checker: Checker, name: str, span: Span) -> Iterator[None]:
    try:
        yield
    except NoDerivative as refusal:
        hints = {
            "ode": ["take steps instead: flow(v, h, k) or rk4(v, h, k)"],
            "loop": ["it writes out each step, so their number can't depend on a loop around it"],
            "wasserstein": ["the Sinkhorn divergence is a smooth stand-in: see examples/sinkhorn_flow.dia"],
        }.get(refusal.name, [])
        raise checker.error(f"{name} can't pass through {refusal.name}", span, hints=hints) from None


def _paid_for(checker: Checker, result: Node, value: Node, span: Span) -> Node:
    """Each derivative multiplies the size of the graph, so nested ones count towards the limit on inlining."""
    known = set(ordered([value]))
    checker.steps += len(ordered([result], lambda node: () if node in known else node.args))
    checker.spend(span)
    return result


def _without_ranges(checker: Checker, value: Node, variable: Node) -> Node:
    """A range without ends yet serves only for a type, so anything does that reads what it reads."""

    def rule(node: Node) -> Node:
        if node.op is not ops.RANGE or variable not in node.free:
            return node
        checker.guessed = True
        return xp.fill(xp.inner(node.args[3], Term(node.args[2]) - node.args[1]), node.shape).node

    return build.rewrite([value], rule)[0] if any(node.op is ops.RANGE for node in ordered([value])) else value


def _jacobian(checker: Checker, value: Node, variable: Node, span: Span) -> Node:
    """Of the shape (*value's, *variable's): by rows in reverse where that is cheaper, and else by columns, forward."""
    rows, columns = entries(value.shape), entries(checker.solver.shape(variable))
    active = Active([variable]).reached_from(value)
    if any(node.op is ops.WASSERSTEIN for node in active):
        raise NoDerivative(ops.WASSERSTEIN.name)
    # The cotangent of a table would differ from query to query, where its tangent is the same for all.
    is_for_each_query = value.depth > 0 and any(node.kind in (Kind.TABLE, Kind.CARRIER) for node in active)
    is_tall = bool(value.shape) and not (isinstance(rows, int) and isinstance(columns, int) and rows < columns)
    if not is_for_each_query and not is_tall:
        with suppress(NoDerivative, _TooLong):
            if any(node.op in (ops.LOOP, ops.ODE) for node in active):
                if not isinstance(columns, int) or columns <= _FEW_ENTRIES * (rows if isinstance(rows, int) else 1):
                    raise _TooLong
                value = _unrolled(checker, value, variable, span, _MOST_UNROLLED)
            if not value.shape:
                return collected(reverse(value, ONE, [variable])[0])
            direction = hole_like(value)
            return by_entries(reverse(value, direction, [variable])[0], direction)
    direction = hole_like(variable)
    by_columns = Term(by_entries(forward(value, {variable: direction}), direction))
    return by_columns.T.node if value.shape else xp.reshape(by_columns, variable.shape).node


def _unrolled(checker: Checker, value: Node, variable: Node, span: Span, most: int | None = None) -> Node:
    """Raises `_TooLong` past `most` new nodes, if that is given."""
    made = 0

    def steps_of(node: Node) -> range:
        nonlocal made
        loop = Loop.of(node)
        start, stop = (value_if_known(checker, end, keyed=True) for end in (loop.start, loop.stop))
        if start is None or stop is None:  # two steps read all that more would
            checker.guessed = True
            return range(2)
        steps = range(round(float(start)), round(float(stop)))
        made += len(steps) * size_of_step(node)
        if most is not None and made > most:
            raise _TooLong
        if checker.steps + made > checker.budget:
            message = f"wgrad and variation write out each step of a loop, and {len(steps):,} steps are too many"
            raise checker.error(message, span, hints=[f"the limit is {checker.budget:,} operations"])
        return steps

    return unrolled(value, variable, steps_of)


def of_energy(checker: Checker, name: str, energy: Operand, span: Span) -> Value:
    """`variation(E)` or `wgrad(E)`."""
    if not isinstance(energy.value, Closure | Builtin):
        hints = [f"as in: {name}(μ => mean(norm(y)^2 for y in μ))"]
        raise checker.error(f"{name} needs a function from a measure to a number", checker.label(energy), hints=hints)
    _check_takes_one(checker, name, energy, f"to hold the others fixed, write: {name}(μ => E(μ, ν))")
    free = energy.value.free

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        table = measure.rows.read()
        if not checker.solver.unify(table.shape[0], point.shape[0]):
            spaces = f"a point in {checker.space(point)}, and a measure on {checker.space(table)}"
            raise checker.error(f"{name} is given {spaces}", span)
        return _at_measure(checker, name, energy, measure, point, position)

    def variation(checker: Checker, call: Span, μ: Operand, x: Operand, s: Operand | None) -> Node:
        measure, point = as_measure(checker, μ, "the first argument"), as_array(checker, x, "the point", 1)
        position = as_number(checker, s, "a position") if s else hole("position", free | measure.free | point.free)
        result = value_at(measure, point, position)
        if s is None and position in result.free:
            hints = ["give the position of the new mass: variation(E)(μ, x, s)"]
            raise checker.error("this energy reads positions, and is given none", call, hints=hints)
        return result

    if name == "wgrad":
        return Formula(checker.visible(span), free, value_at)
    return Builtin(f"variation({energy.span.excerpt(30)})", ("μ", "x", "s=…"), "δE/δμ at x", variation, free)


def _at_measure(
    checker: Checker, name: str, energy: Operand, measure: MeasureValue, point: Node, position: Node
) -> Node:
    """The energy is differentiated on a context of its own, since it may hold the measure fixed under another name."""
    free = energy.value.free | measure.free | point.free | position.free
    context = placeholder(checker, point.shape[0], free)
    carrier, points = context.rows.carrier, context.rows.read()
    value = _value(checker, name, energy, Operand(context, energy.span))
    _check_smooth(checker, name, value, carrier, energy.span)
    with _refusals(checker, name, energy.span):
        steps = _unrolled(checker, _without_ranges(checker, value, carrier), carrier, energy.span)
        for node in ordered([steps]):
            if node.op in (ops.LOOP, ops.ODE) and carrier in node.free:
                raise NoDerivative(node.op.name)
        (table,) = reverse(_counting_itself(steps, carrier), ONE, [points if name == "wgrad" else carrier])
    x, s, token = hole_like(point), hole_like(position), fresh_token(carrier, table.free)
    result = _paid_for(checker, collected(_off_the_rows(build.at(table, token), token, x, s)), value, energy.span)
    result, clauses = _with_clauses(result, carrier, measure, free)
    result = build.substitute(
        result, {carrier: measure.rows.carrier, points: measure.rows.read(), x: point, s: position, **clauses}
    )
    if max(node.depth for node in ordered([result])) > MAX_BODIES:
        raise checker.error(f"this derivative couples over {MAX_BODIES} points, which is the limit", energy.span)
    return result


def _check_smooth(checker: Checker, name: str, value: Node, carrier: Node, span: Span) -> None:
    """A little mass in a new place can change these by much, or they see tokens where a measure has none."""
    for node in ordered([value], lambda node: node.args * (carrier in node.free)):
        culprit = node.op.name if node.op in (ops.WASSERSTEIN, ops.CLUSTERS) and carrier in node.free else None
        if node.op in (ops.INTEGRAL, ops.JOINT) and carrier in map(carrier_of, bound(node)):
            names = {Reduction.QUANTILE: "a quantile or a median", Reduction.LIST: "[… for y in μ]"}
            culprit = "top" if Integral.of(node).key is not ABSENT else names.get(node.attribute, str(node.attribute))
        if culprit not in (None, Reduction.MEAN, Reduction.LOGMEANEXP):
            place = checker.places.get(node, span)
            labels = [Label(span)] + [Label(place, "is here")] * (not place.lies_in(span))
            hints = ["logmeanexp(β * … for y in μ) / β is a smooth maximum"] * (culprit in ("max", "min"))
            hints += ["the Sinkhorn divergence is a smooth stand-in"] * (culprit == "wasserstein")
            raise checker.error(f"{name} needs a first variation, and {culprit} has none", *labels, hints=hints)


def _counting_itself(root: Node, carrier: Node) -> Node:
    """New mass for which no token counts may count for itself, however little it is. Then it doesn't take `else`."""

    def rule(node: Node) -> Node:
        if node.op is not ops.INTEGRAL or carrier_of(node) is not carrier:
            return node
        parts = Integral.of(node)
        if parts.otherwise is ABSENT:
            return node
        is_seen = ABSENT
        if parts.horizon is not ABSENT:
            is_seen = build.apply(ops.LESS_EQUAL, build.position(parts.token), parts.horizon)
        counts, otherwise = joined(ops.AND, [is_seen, counting(parts)]), parts.otherwise
        for token in sorted(tokens(node), key=level) if counts is not ABSENT else ():
            if carrier_of(token) is carrier:
                own = [build.substitute(part, {parts.token: token}) for part in (counts, parts.body)]
                otherwise = build.apply(ops.SELECT, *own, otherwise)
        return build.with_parts(node, parts._replace(otherwise=otherwise))

    return build.rewrite([root], rule)[0]


def _off_the_rows(row: Node, token: Node, point: Node, position: Node) -> Node:
    """A row's formula, for new mass at a point that needn't be a token."""
    while token in row.free:
        done: dict[Node, Node] = {}
        for node in ordered([row], lambda node: node.args * (token in node.free and token not in node.args)):
            if token not in node.free:
                done[node] = node
            elif token not in node.args:
                done[node] = build.rebuild(node, [done[argument] for argument in node.args])
            elif (table := node.args[0]).op is ops.TABLE:
                done[node] = build.substitute(table.args[1], {table.args[0]: token})
            else:
                done[node] = position if node.op is ops.POSITION else point
        row = done[row]
    return row


def _with_clauses(root: Node, carrier: Node, measure: MeasureValue, free: Variables) -> tuple[Node, dict[Node, Node]]:
    """Gives the measure's mask and weighing to each integral over the carrier: as holes, and then their values."""
    given = measure.over(fresh_token(measure.rows.carrier, free))
    if given.is_plain:
        return root, {}
    horizon = ABSENT if given.horizon is ABSENT else hole_like(given.horizon)
    tables = [ABSENT if clause is ABSENT else hole_like(carrier) for clause in given.weighing]

    def rule(node: Node) -> Node:
        if node.op is not ops.INTEGRAL or carrier_of(node) is not carrier:
            return node
        parts = Integral.of(node)
        condition, weight, score = (table if table is ABSENT else build.at(table, parts.token) for table in tables)
        condition = condition if condition is ABSENT else (Term(condition) > 0).node
        parts = within([Integral(parts.token, ABSENT, ABSENT, condition, weight, score)], parts)
        return build.rebuild(node, parts._replace(horizon=joined(ops.MINIMUM, [parts.horizon, horizon])))

    values = {horizon: given.horizon}
    for table, clause in zip(tables, given.weighing, strict=True):
        if clause is not ABSENT:
            values[table] = build.table(
                given.token, xp.select(clause, 1, 0).node if clause.kind is Kind.TRUTH else clause
            )
    return build.rewrite([root], rule)[0], values
