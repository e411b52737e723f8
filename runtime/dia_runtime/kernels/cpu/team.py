"""How the threads of a kernel share its work.

A kernel is a series of phases, each of independent items. In a team, threads draw tickets for items from one counter,
and an item starts once all those of earlier phases are done. So nobody waits for a thread that holds no ticket,
and one thread can do it all. Threads that work alone draw whole members of the batch instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from llvmlite import ir

from dia_runtime.kernels.cpu import header
from dia_runtime.kernels.cpu.function import KernelFunction
from dia_runtime.kernels.emit.code import Index, Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import BYTE, INT32, INT64, POINTER, VOID, Type

# About 50 µs. A thread that has waited longer waits for one that has lost its core.
_PAUSES, _SPINS = 2000, 50_000


class Team:
    def __init__(self, code: KernelFunction) -> None:
        self.code, self.words = code, code.arguments.of(INT64)
        self.unread = header.HEADER
        self.loops = 0  # around the code being written
        self._gate: Callable[[], Value] | None = None
        code.flush_denormals(self.word(header.FLUSHES))
        self.together = self.word(header.TEAM).differs(0)
        self.ticket, self.finished = Variable(code.integer(0)), Variable(code.integer(0))

    def word(self, index: int) -> Value:
        return (self.words + index).load()

    def pointer(self, index: int, element: Type) -> Pointer:
        return Pointer(self.code, (self.words + index).of(POINTER).load().raw, element)

    def next_word(self) -> Value:
        """The next of the kernel's arguments, in the order in which `Launch` wrote them after the header."""
        self.unread += 1
        return self.word(self.unread - 1)

    def next_address(self, element: Type) -> Pointer:
        """The address of the next array among the arguments, at the part for the member of the batch at work."""
        self.unread += 1
        return (self.pointer(self.unread - 1, BYTE) + self.member * self.next_word()).of(element)

    def report(self, part: Value, whole: Value) -> None:
        """Writes the progress where a bar can read it. Inside a loop it does nothing, since the loop reports."""
        if not self.loops:
            (self.words + header.PART).store(part)
            (self.words + header.WHOLE).store(whole)

    def poll(self) -> None:
        self.code.jump_if((self.words + header.HALT).observed().differs(0), self.code.exit)

    @contextmanager
    def members(self) -> Iterator[Value]:
        code = self.code
        with code.repeat() as after:
            drawn = (self.words + header.TICKET).increment()
            self.member, self.next_member = self.together.where(0, drawn), code.block()
            code.jump_if(self.member >= self.word(header.BATCH), after)
            self.ticket.set(self.together.where(drawn, 0))
            self.finished.set(0)
            yield self.member
            code.builder.branch(self.next_member)
            code.builder.position_at_end(self.next_member)
            code.jump_if(self.together, after)

    @contextmanager
    def phase(self, items: Index) -> Iterator[Value]:
        code, start = self.code, self.finished.get()
        with code.repeat() as after:
            code.jump_if(self.ticket.get() >= start + items, after)
            with code.when(self.together):
                self._wait(start)
            self.poll()
            with code.when(self._gate()) if self._gate else nullcontext():
                yield self.ticket.get() - start
            self.ticket.set(self.ticket.get() + 1)
            with code.when(self.together):
                (self.words + header.DONE).increment()
                self.ticket.set((self.words + header.TICKET).increment())
        self.finished.set(start + items)

    @contextmanager
    def only_if(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Around phases that an earlier one may call off. Their items are still drawn, and each asks for itself:
        a thread without a ticket runs ahead, and can't know the answer yet."""
        self._gate = condition
        yield
        self._gate = None

    def leave_for(self, cause: int) -> None:
        """Sets that word of the header, and makes all threads leave."""
        (self.words + cause).publish(1)
        (self.words + header.HALT).publish(1)
        self.code.builder.branch(self.code.exit)

    def _wait(self, done: Value) -> None:
        code, spins = self.code, Variable(self.code.integer(0))
        with code.repeat() as after:
            code.jump_if((self.words + header.DONE).observed() >= done, after)
            self.poll()
            spins.set(spins.get() + 1)
            if code.vectors.x86:
                code.call("llvm.x86.sse2.pause", VOID)
            with code.when(spins.get() > (_PAUSES if code.vectors.x86 else _SPINS)):
                nap = self.pointer(header.NAP, INT32).raw
                nap.type = ir.FunctionType(INT32, [INT32]).as_pointer()
                code.builder.call(nap, [INT32(20)])

    def fault(self, step: Value | None) -> None:
        """Notes a fault. One at a step of a stage's loop ends that member's work."""
        (self.pointer(header.FAULTS, INT64) + self.member).publish(-1 if step is None else step)
        (self.words + header.FAULTED).publish(1)
        if step is not None:
            with self.code.when(self.together):
                (self.words + header.HALT).publish(1)
            self.code.builder.branch(self.next_member)
