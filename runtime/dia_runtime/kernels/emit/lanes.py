"""Turns nodes into tensors, for a tile of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, needs
from dia_runtime.ir.node import ABSENT, Integral, Kind, Loop, Node, Precision, bound, carrier_of, level, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Jump, Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.emit import entrywise, primitives, radii
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Tensor, buffer
from dia_runtime.kernels.emit.code import Code, Value
from dia_runtime.kernels.emit.elements import FLOAT64, INT64, Type
from dia_runtime.kernels.emit.storage import Gathered, Home, RowMajor, Tokens
from dia_runtime.kernels.support import UNROLLED

_RECOMPUTED = 3  # operations for an entry of a wide array that are not worth a store and a load


@attrs.frozen
class Setting:
    """What all of a kernel shares. The last digit of the `strict` nodes matters, and `poll` leaves if asked to."""

    code: Code
    element: Type
    inputs: Collection[Node]
    carriers: Mapping[Node, Tokens]
    rows: Value
    strict: Collection[Node]
    poll: Callable[[], None]
    integrate: Callable[[Lanes, Node], Tensor]

    def element_of(self, node: Node) -> Type:
        return self.element if node.precision is Precision.RUN else FLOAT64

    def source(self, node: Node) -> Node:
        return source_of(node, self.inputs)


def source_of(node: Node, inputs: Collection[Node]) -> Node:
    """A table and its row for token 0 are one thing. This is the node that stands for both."""
    while node not in inputs:
        if node.op is ops.TABLE and node.args[1].depth:
            node = node.args[1]
        elif node.op is ops.AT and not level(node.args[1]):
            node = node.args[0]
        else:
            break
    return node


@attrs.define
class Lanes:
    """The nodes computed so far at some point of the code. Those with `homes` were computed in earlier phases.

    Inside an integral `row` is that of its token. If it is `lazy`, arrays are never stored, only their entries read.
    """

    setting: Setting
    homes: Mapping[Node, Home | Gathered]
    tile: Value
    tensors: dict[Node, Tensor] = attrs.Factory(dict)
    row: Value | None = None
    lazy: bool = False

    def __getitem__(self, root: Node) -> Tensor:
        source = self.setting.source
        if source(root) not in self.tensors:
            for node in ordered([source(root)], self._operands):
                if node not in self.tensors:
                    self.tensors[node] = self._computed(node)
        return self.tensors[source(root)]

    def number(self, node: Node) -> Value:
        return self[node][()]

    def settle(self, nodes: Iterable[Node]) -> None:
        """Computes the nodes in full, ahead of a loop that reads them."""
        for node in filter(_is_array, nodes):
            self.tensors[self.setting.source(node)] = self[node].kept()

    def inside(self, variables: Collection[Node]) -> Lanes:
        """A copy for the body of a loop or an integral, without what varies over its variables."""
        tensors = {node: tensor for node, tensor in self.tensors.items() if node.free.isdisjoint(variables)}
        homes = {node: home for node, home in self.homes.items() if node.free.isdisjoint(variables)}
        return attrs.evolve(self, tensors=tensors, homes=homes)

    def at(self, integral: Node, row: Value, lazy: bool = False) -> Lanes:
        """A copy for one token of the integral."""
        inner = attrs.evolve(self, tensors=dict(self.tensors), row=row, lazy=lazy)
        parts = Integral.of(integral)
        if not level(parts.token):  # then its clauses were computed for all rows, in an earlier phase
            clauses = [self.setting.source(part) for part in (parts.body, *parts.clauses) if part.depth]
            inner.tensors.update({clause: self.homes[clause].row(row) for clause in clauses})
        return inner

    def _operands(self, node: Node) -> list[Node]:
        if node in self.tensors or node in self.homes or node.op in (ops.INTEGRAL, ops.LOOP):
            return []
        ball = radii.compared_norm(node)
        operands = (ball[0].args[0], ball[1]) if ball else needs(node)
        return [self.setting.source(operand) for operand in operands if _is_array(operand)]

    def _computed(self, node: Node) -> Tensor:
        setting, code = self.setting, self.setting.code
        if node in self.homes:
            tensor: Tensor = self.homes[node].tile(self.tile)
            return tensor if node.shape else _known(tensor[()], node.op is ops.POSITION)
        if (number := number_of(node)) is not None:
            return _known(code.constant(number, FLOAT64, code.lanes), math.isfinite(number))
        match node.op:
            case ops.TABLE:
                return self[node.args[1]]
            case ops.AT:
                assert self.row is not None
                return self.homes[setting.source(node.args[0])].row(self.row)
            case ops.POSITION:
                positions = RowMajor(setting.carriers[carrier_of(node.args[0])].positions, (), setting.rows)
                tensor = positions.row(self.row) if self.row and level(node.args[0]) else positions.tile(self.tile)
                return _known(tensor[()], is_sound=True)
            case ops.INTEGRAL:
                return setting.integrate(self, node)
            case ops.LOOP:
                return self._loop(node)
        if ball := radii.compared_norm(node):
            vector = self[ball[0].args[0]].to(setting.element_of(ball[0]))
            return Tensor.of(radii.compare(node, ball[0], vector, self.number(ball[1])))
        tensor = self._primitive(node)
        if tensor.shape and (self.lazy or (math.prod(tensor.shape) > UNROLLED and tensor.cost <= _RECOMPUTED)):
            return tensor
        return tensor.kept()

    def _primitive(self, node: Node) -> Tensor:
        primitive, element = node.op, self.setting.element_of(node)
        assert isinstance(primitive, Primitive)
        operands = [self[argument] for argument in node.args]
        if not primitive.entrywise:
            operands = [x if primitive.operand(k).selects else x.to(element) for k, x in enumerate(operands)]
            form: Callable[..., Tensor] = getattr(primitives, primitive.name)
            return form(node, *operands)

        def entry(place: Place) -> Value:
            return entrywise.apply(node, [x[place] for x in operands], element, node in self.setting.strict)

        cost = (COSTLY if primitive.library else 1) + sum(operand.cost for operand in operands)
        return Tensor(self.setting.code, known(node.shape), element, entry, cost)

    def _loop(self, node: Node) -> Tensor:
        """A loop that moves a point."""
        code, loop = self.setting.code, Loop.of(node)
        self.settle(block_of(node).captures)
        first, count, sound = self.steps(loop)
        state, following = (buffer(code, known(node.shape), self.setting.element_of(loop.states[0])) for _ in range(2))
        state.assign(self[loop.initial[0]])
        with code.loop(count) as done:
            self.setting.poll()
            inner = self.inside(bound(node))
            inner.tensors[loop.step] = Tensor.of((first + done.to(FLOAT64)).spread(code.lanes))
            inner.tensors[loop.states[0]] = state
            following.assign(inner[loop.updates[0]])
            state.assign(following)
        return Tensor(code, state.shape, state.element, lambda place: sound.where(state[place], math.nan), 1).kept()

    def steps(self, loop: Loop) -> tuple[Value, Value, Value]:
        """A loop's first step, how many it has, and whether its ends are whole."""
        start, stop = (self.number(end).to(FLOAT64).lane(0) for end in (loop.start, loop.stop))
        sound = primitives.is_whole(start) & primitives.is_whole(stop)
        count = sound.where((stop - start).call("rint"), 0).at_least(0).at_most(2.0**62)
        return start.call("rint"), count.to(INT64), sound


def _known(number: Value, is_sound: bool) -> Tensor:
    """Marks a number as known to be no NaN. Positions are: one that is NaN has already spoilt the weights."""
    number.is_sound = is_sound
    return Tensor.of(number)


def _is_array(node: Node) -> bool:
    return node.kind in (Kind.ARRAY, Kind.TRUTH) and node is not ABSENT


def strict_nodes(nodes: Iterable[Node]) -> set[Node]:
    """The nodes under a jump, such as `floor`, where a tie is no accident: log(16) / log(2), or 2^k.

    A comparison of points by size is left out, as a tie there is an accident and its integrand should be quick.
    """

    def below(node: Node) -> tuple[Node, ...]:
        return node.args if isinstance(node.op, Primitive) or node.op in (ops.AT, ops.TABLE) else ()

    under: dict[Jump, list[Node]] = {jump: [] for jump in Jump}
    for node in nodes:
        for k, argument in enumerate(node.args):
            under[node.op.operand(k).jump].append(argument)
    compared = ordered(under[Jump.ORDER], below)
    compared = [node for node in compared if node.precision is not Precision.RUN or node.op is ops.POWER]
    return {*ordered(under[Jump.EXACT], below), *compared}
