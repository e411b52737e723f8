"""The graph as text: a line for each node, after those that it reads."""

from __future__ import annotations

from collections.abc import Mapping

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, CONTEXT, Integral, Joint, Kind, Loop, Node, carrier_of, level, value_of
from dia_runtime.ir.size import space
from dia_runtime.ir.walk import ordered

_SHOWN_ENTRIES = 6


class Listing:
    """The `lines` of a graph, with the `names` that they give its nodes.

    Each line ends in the node's space, and in the tokens and steps that it varies over: a node is computed once for
    each of those, and no more often.
    """

    def __init__(self, root: Node) -> None:
        self.names: dict[Node, str] = {}
        rows: list[tuple[str, str]] = []
        for node in ordered([root]):
            self.names[node] = self._own_name(node) or f"%{len(rows) + 1}"
            if self.names[node].startswith("%"):
                rows.append((f"{self.names[node]} = {node.op} {self._details(node)}".rstrip(), self._type(node)))
        width = max((len(text) for text, _ in rows), default=0)
        self.lines = [f"{text:{min(width, 60)}}  : {type}" for text, type in rows] or [self.names[root]]

    def _own_name(self, node: Node) -> str | None:
        """Variables and numbers are written in place."""
        match node.op:
            case ops.TOKEN:
                return f"token{level(node)}" + f"({self.names[node.args[0]]})" * (carrier_of(node) is not CONTEXT)
            case ops.STEP:
                return f"step{level(node)}"
            case ops.STATE:
                return f"state{level(node)}" + "'" * int(node.attribute[1])
            case ops.CONSTANT if not node.shape:
                return f"{value_of(node):.6g}"
            case ops.SIZE:
                return str(node.attribute)
        return str(node.op) if node.op.variable or node is ABSENT else None

    def _details(self, node: Node) -> str:
        if node.op is ops.CONSTANT:
            numbers = [f"{number:.6g}" for number in value_of(node).flat[: _SHOWN_ENTRIES + 1]]
            return "[" + ", ".join(numbers[:_SHOWN_ENTRIES] + ["…"] * (len(numbers) > _SHOWN_ENTRIES)) + "]"
        if node.op is ops.INTEGRAL:
            return f"{node.attribute} {self._named(Integral.of(node)._asdict())}"
        if node.op is ops.JOINT:
            tokens, horizons, parts = Joint.of(node)
            fields = {"tokens": tokens, "horizons": horizons, **parts._replace(token=ABSENT)._asdict()}
            return f"{node.attribute} {self._named(fields)}"
        if node.op in (ops.LOOP, ops.ODE):
            return self._named(Loop.of(node)._asdict())
        attribute = "" if node.attribute is None else f"<{node.attribute}> "
        return attribute + ", ".join(self.names[argument] for argument in node.args)

    def _named(self, fields: Mapping[str, Node | tuple[Node, ...]]) -> str:
        groups = {name: part if isinstance(part, tuple) else (part,) for name, part in fields.items()}
        texts = {name: " ".join(self.names[node] for node in group) for name, group in groups.items()}
        return ", ".join(f"{name}={text}" for name, text in texts.items() if set(groups[name]) != {ABSENT})

    def _type(self, node: Node) -> str:
        type = {Kind.ARRAY: space(node.shape), Kind.TABLE: f"table of {space(node.shape)}"}.get(node.kind)
        varied = {variable for variable in node.free if variable.op in (ops.TOKEN, ops.STEP, ops.STATE)}
        over = sorted({f"{'token' if x.op is ops.TOKEN else 'step'}{level(x)}" for x in varied})
        return (type or node.kind.value) + f" for each {', '.join(over)}" * bool(over)
