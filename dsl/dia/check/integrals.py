"""`… for y in μ`: integrals, clouds and lists."""

from __future__ import annotations

import attrs

from dia.check.checker import Checker
from dia.check.kinds import as_array, as_measure, as_number, as_truth, is_array, is_from_python
from dia.check.limits import MAX_BODIES
from dia.check.names import bracketed, unused, uses
from dia.check.products import joined, over_product, within
from dia.check.statics import as_depth, check_fits, value_if_known, whole_if_known
from dia.check.trail import Barred, Drawing, Repeated
from dia.check.values import MeasureValue, Operand, Rows, Scope, Value, Variables, fresh_token, tokens_in
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Joint, Node, Reduction
from dia_runtime.ir.size import Size
from dia_runtime.state import Measure

LIST = "[…]"
TO_COUNT = "a measure has mass 1, however many tokens carry it; count(μ) is how many there are"

_INTEGRALS = ("mean", "logmeanexp", "max", "min", "median", "quantile", "count")
_ZERO, _HALF, _ONE = map(build.constant, (0, 0.5, 1))


def over_measures(checker: Checker, name: str, expression: tree.Comprehension, scope: Scope, free: Variables) -> Value:
    loop = expression.loop
    assert isinstance(loop, tree.OverMeasure)
    if name not in (*_INTEGRALS, "cloud", LIST):
        if is_array((over := checker.operand(loop.binders[0].measure, scope)).value):
            raise _over_array(checker, expression, loop.binders[0], over)
        hints = [f"an integral is one of: {', '.join(_INTEGRALS)}"]
        if name == "sum":
            hints = ["write mean(…), or count(μ) * mean(…) for the sum over tokens of equal weight", TO_COUNT]
        raise checker.error(f"{name or 'this'} can't run over a measure", expression.span, hints=hints)
    if name in ("cloud", LIST):
        if len(loop.binders) > 1:
            hints = ["for a matrix, nest them: [[… for z in μ] for y in μ]"] * (name == LIST)
            raise checker.error(f"{name} takes one for", loop.binders[1].span, hints=hints)
        if loop.otherwise:
            raise checker.error(f"{name} takes no else", loop.otherwise.span)
    if len(loop.binders) > MAX_BODIES:
        raise checker.error(f"an integral takes at most {MAX_BODIES} for", loop.binders[MAX_BODIES].span)
    measures, inner = _bound(checker, expression, loop, scope, free)
    with checker.drawing_as(Drawing(None, Barred.INTEGRAND)):
        parts = _parts(checker, name, expression, loop, measures[-1][1].token, scope, inner)
        fraction = _fraction(checker, expression, scope) if name == "quantile" else _HALF
    if name == "cloud":
        return _cloud(checker, *measures[0], parts, expression.span)
    if name == LIST:
        return _list(checker, measures[0][1], parts, expression.span)
    if name == "count":
        parts = parts._replace(body=_ONE, otherwise=_ZERO)
    elif name in ("median", "quantile"):
        parts = parts._replace(fraction=fraction)
    reduction = Reduction.QUANTILE if name == "median" else Reduction(name)
    result = over_product(reduction, [over for _, over in measures], parts)
    return _placed(checker, result, expression.span, len(measures))


def _over_array(checker: Checker, expression: tree.Comprehension, binder: tree.Binder, over: Operand) -> CheckError:
    array, name, body = over.span.excerpt(), binder.point.name, expression.body.span.excerpt()
    index = unused(uses(expression).keys() | {name}, "ijkl")
    terms = f"let {name} = {bracketed(over.span)}[{index}] in {body} for {index} in 0..len({array})"
    callee = "" if expression.callee is None else expression.callee.span.excerpt()
    whole = f"{callee}([{terms}])" if callee else f"[{terms}]"
    whole = f"{callee}({terms})" if callee in ("sum", "mean", "concat", "stack", "ode") else whole
    hints = [f"take a range, and each entry by its index: {whole}"] * (callee not in ("median", "quantile", "count"))
    if isinstance(over.value, Node) and not over.value.shape:
        hints = [f"a range is written 0..{array}"]
    elif callee in _INTEGRALS:
        hints.append(f"cloud({array}) is the measure on its rows")
    return checker.error("for runs over a range or a measure", checker.label(over), hints=hints)


def _bound(
    checker: Checker, expression: tree.Comprehension, loop: tree.OverMeasure, scope: Scope, free: Variables
) -> tuple[list[tuple[MeasureValue, Integral]], Scope]:
    """Each measure, also as `MeasureValue.over` a token; and the scope that has the names of all the tokens."""
    measures, inner, named = [], dict(scope), set[str]()
    for binder in loop.binders:
        over = checker.operand(binder.measure, inner)
        if is_array(over.value) and not is_from_python(checker, over.value):
            raise _over_array(checker, expression, binder, over)
        measure = as_measure(checker, over, "what an integral runs over")
        table, token = measure.rows.read(), fresh_token(measure.rows.carrier, free | measure.free)
        for name, value in (binder.point, build.at(table, token)), (binder.position, build.position(token)):
            if name is binder.position and name is not None and name.name == binder.point.name:
                raise checker.error(f"{name.name} names both the point and its position", name.span)
            if name is not None:
                if name.name in named:
                    raise checker.error(f"{name.name} is named by two for of one integral", name.span)
                inner[name.name], named = value, named | {name.name}
        measures.append((measure, measure.over(token)))
        inner, free = dict(inner), free | token.free
    return measures, inner


def _parts(
    checker: Checker,
    name: str,
    expression: tree.Comprehension,
    loop: tree.OverMeasure,
    token: Node,
    scope: Scope,
    inner: Scope,
) -> Integral:
    """The body and the clauses, as they are written."""

    def for_token(part: tree.Expression) -> Operand:
        with checker.along((*checker.trail, Repeated.INTEGRAL)):
            return checker.operand(part, inner)

    def number(part: tree.Expression | None, what: str) -> Node:
        return ABSENT if part is None else as_number(checker, for_token(part), what)

    operand = for_token(expression.body)
    if name == "count" and not is_array(operand.value):
        hints = ["to count the tokens where a condition holds, write: count(y for y in μ if …)"]
        raise checker.error("the body of an integral must be a number or an array", checker.label(operand), hints=hints)
    body = (
        as_array(checker, operand, "a point of a cloud", 0, 1)
        if name == "cloud"
        else as_array(checker, operand, "the body of an integral")
    )
    parts = Integral(token, body)
    if loop.condition:
        parts = parts._replace(condition=as_truth(checker, for_token(loop.condition), "the condition of an integral"))
    if loop.top:
        top = checker.operand(loop.top, scope)
        whole_if_known(checker, top, "the count after top", least=1, keyed=False)
        parts = parts._replace(top=as_depth(checker, top, "the count after top"))
    parts = parts._replace(
        key=number(loop.key, "the key after by"),
        weight=number(loop.weight, "the weight after weighted"),
        score=number(loop.score, "the score after softmax"),
    )
    if loop.otherwise:
        if name == "count":
            raise checker.error("count takes no else", Label(loop.otherwise.span), hints=["of no token it is 0"])
        fallback = checker.operand(loop.otherwise, scope)
        parts = parts._replace(otherwise=as_array(checker, fallback, "the value after else"))
        if parts.otherwise.shape and not checker.solver.unify_shapes(body.shape, parts.otherwise.shape):
            message = "the value after else must be a number, or have the body's shape"
            raise checker.error(message, checker.label(fallback), checker.label(operand))
    return parts


def _fraction(checker: Checker, expression: tree.Comprehension, scope: Scope) -> Node:
    argument = expression.argument
    if argument is None or (argument.name and argument.name.name != "q"):
        hints = ["as in: quantile(norm(y) for y in μ, 0.9)"]
        raise checker.error("quantile needs the fraction q, after its clauses", expression.span, hints=hints)
    operand = checker.operand(argument.value, scope)
    fraction = as_number(checker, operand, "the fraction of a quantile")
    if (known := value_if_known(checker, fraction)) is not None and not 0 <= known <= 1:
        raise checker.error(f"the fraction of a quantile must be from 0 to 1, not {known:.12g}", operand.span)
    return fraction


def _placed(checker: Checker, result: Node, span: Span, measures: int = 1) -> Node:
    if result.depth + measures > MAX_BODIES:
        message = f"this integral couples {result.depth + measures} points, and the limit is {MAX_BODIES}"
        raise checker.error(message, span, hints=["each one multiplies the cost by the number of tokens"])
    checker.places.setdefault(result, checker.visible(span))
    return result


def mean_of(checker: Checker, measure: MeasureValue, span: Span) -> Node:
    token = fresh_token(measure.rows.carrier, measure.free)
    parts = measure.over(token)._replace(body=build.at(measure.rows.read(), token))
    return _placed(checker, build.integral(Reduction.MEAN, *parts), span)


def count_of(checker: Checker, measure: MeasureValue, span: Span) -> Node:
    return _placed(checker, _count(measure.over(fresh_token(measure.rows.carrier, measure.free))), span)


def _count(parts: Integral) -> Node:
    return build.integral(Reduction.COUNT, *parts._replace(body=_ONE, otherwise=_ZERO))


def _cloud(checker: Checker, measure: MeasureValue, over: Integral, parts: Integral, span: Span) -> MeasureValue:
    """It keeps the measure's carrier. Each integral over it takes its clauses."""
    token, point = over.token, parts.body if parts.body.shape else build.apply(ops.FILL, parts.body, shape=(1,))
    parts = within([over], parts)
    if parts.key is not ABSENT:  # the keys are the same for all queries, so the least one kept is one of them exactly
        pool = Integral(token, parts.key, over.horizon, parts.condition, top=parts.top, key=parts.key)
        least = build.integral(Reduction.MIN, *pool._replace(otherwise=_ZERO))
        is_kept = build.apply(ops.LESS_EQUAL, least, parts.key)
        parts = parts._replace(condition=joined(ops.AND, [parts.condition, is_kept]))
    weighing = Integral(token, ABSENT, ABSENT, *parts.weighing)
    outer = [node for node in (point, *parts.weighing) if set(tokens_in(node.free)) - {token}]
    if any(set(tokens_in(_unmasked(node).free)) - {token} for node in outer):
        hints = ["to weigh tokens for each query, write: mean(… for y in μ weighted …)"]
        raise checker.error("a cloud may read the context, but not the query or another token", span, hints=hints)
    rows = Rows.of(build.table(token, point), None if weighing.is_plain else weighing)
    return attrs.evolve(measure, rows=rows, fixed_by=None)


def _unmasked(root: Node) -> Node:
    """Under `causal` the context itself varies with the query, which is no reading of the query."""

    def rule(node: Node) -> Node:
        if node.op is ops.JOINT:
            parts = Joint.of(node)
            return build.joint(node.attribute, parts._replace(horizons=(ABSENT,) * len(parts.tokens)))
        return build.with_parts(node, Integral.of(node)._replace(horizon=ABSENT)) if node.op is ops.INTEGRAL else node

    return build.rewrite([root], rule)[0]


def _list(checker: Checker, over: Integral, parts: Integral, span: Span) -> Node:
    if checker.applying:
        hints = ["use it on measures: in a let, an assert or an observable", "in a map, a measure is read by integrals"]
        raise checker.error("[… for y in μ] can't be used inside a map", span, hints=hints)
    parts = within([over], parts)
    if _count(parts).depth:
        hints = ["keep every row, and choose in the body: [if … then … else 0 for y in μ]"]
        raise checker.error("which tokens an array lists can't depend on another token", span, hints=hints)
    shape = (_length(checker, parts, span), *checker.solver.shape(parts.body))
    check_fits(checker, shape, span)
    return _placed(checker, build.integral(Reduction.LIST, *parts, shape=shape), span)


def _length(checker: Checker, parts: Integral, span: Span) -> Size:
    """How many tokens count. Where only a run can tell, it is a symbol until `checker.counted` has the answer."""
    count = _count(parts)
    if count in checker.counted:
        return checker.counted[count]
    keeps_all = all(clause is ABSENT for clause in (parts.condition, parts.key, parts.weight))
    if keeps_all and (length := length_of(checker, parts.token.args[0])) is not None:
        return length
    symbol = checker.solver.unknown(count, "count")
    checker.uncounted[symbol] = count, checker.visible(span)
    return symbol


def tokens_of(measure: Measure) -> int:
    return int((measure.weights > 0).sum())


def length_of(checker: Checker, carrier: Node) -> Size | None:
    """How many tokens of the carrier have a weight, if that is known before the run."""
    carrier = checker.carriers.get(carrier, carrier)
    if carrier.op is ops.MEMORY:
        if carrier.attribute in checker.counted:
            return checker.counted[carrier.attribute]
        given = checker.values.get(carrier.attribute)
        if isinstance(given, Measure):
            return tokens_of(given)
        return length_of(checker, carrier.args[0]) if carrier.args else None
    if carrier.op is not ops.CLOUD:
        return checker.counted.get(carrier)
    weights = carrier.args[0]
    if weights.op is ops.FILL:
        return checker.solver.resolve(weights.shape[0])
    known = value_if_known(checker, weights, keyed=True)
    return None if known is None else int((known > 0).sum())
