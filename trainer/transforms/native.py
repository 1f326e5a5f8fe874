"""Writes one function for LLVM in something close to Python, and compiles it for this processor.

That takes a tenth of a second, so nothing is cached on disk and no compiler is needed.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir

INDEX, INT32 = ir.IntType(64), ir.IntType(32)
ELEMENTS: dict[type, Any] = {
    np.uint8: ir.IntType(8),
    np.int32: INT32,
    np.int64: INDEX,
    np.float32: ir.FloatType(),
}


def _operator(instruction: str, *arguments: str) -> Callable[["Int", "Int | int"], "Int"]:
    return lambda self, other: Int(self.builder, getattr(self.builder, instruction)(*arguments, self.value, raw(other)))


@dataclass(frozen=True, eq=False)
class Int:
    """An integer, or a truth value, that the function computes when it runs."""

    builder: Any
    value: Any

    __add__, __sub__, __mul__, __mod__ = _operator("add"), _operator("sub"), _operator("mul"), _operator("srem")
    __and__, __or__, __rshift__ = _operator("and_"), _operator("or_"), _operator("ashr")
    __lt__, __ge__, __gt__ = (
        _operator("icmp_signed", "<"),
        _operator("icmp_signed", ">="),
        _operator("icmp_signed", ">"),
    )

    def __neg__(self) -> "Int":
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("This is known only when the function runs. Use Function.choose.")


def in_every_lane(number: Int, lanes: int) -> Any:
    integers = ir.VectorType(INT32, lanes)
    one = number.builder.insert_element(integers(None), number.builder.trunc(number.value, INT32), INT32(0))
    return number.builder.shuffle_vector(one, one, integers(None))


def raw(number: Int | int) -> Any:
    return number.value if isinstance(number, Int) else INDEX(number)


@dataclass(frozen=True)
class Array:
    """An array's memory, indexed by element."""

    builder: Any
    start: Any
    element: Any

    def __getitem__(self, index: Int | int) -> Int:
        return Int(self.builder, self.builder.sext(self.load(index), INDEX))

    def address(self, index: Int | int) -> Any:
        return self.builder.gep(self.start, [raw(index)], source_etype=self.element)

    def load(self, index: Int | int, lanes: int | None = None) -> Any:
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return self.builder.load(self.address(index), typ=kind, align=1)

    def store(self, index: Int | int, value: Any, align: int = 1) -> Any:
        return self.builder.store(value, self.address(index), align=align)


class Function:
    """An LLVM function that is being written."""

    def __init__(self, arrays: Sequence[type], integers: int, strided: int = 0) -> None:
        """Begin a function of arrays of these dtypes, then that many integers, which returns nothing.

        The first `strided` arrays need not be contiguous.
        """
        kind = ir.FunctionType(ir.VoidType(), [ir.PointerType()] * len(arrays) + [INDEX] * integers)
        function = ir.Function(ir.Module(), kind, "function")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arrays = [Array(self.builder, function.args[place], ELEMENTS[dtype]) for place, dtype in enumerate(arrays)]
        self.integers = [Int(self.builder, argument) for argument in function.args[len(arrays) :]]
        self._types: list[Any] = [np.ctypeslib.ndpointer(dtype) for dtype in arrays[:strided]]
        self._types += [np.ctypeslib.ndpointer(dtype, flags="C") for dtype in arrays[strided:]]
        self._types += [ctypes.c_int64] * integers

    def choose(self, condition: Int, then: Int | int, otherwise: Int | int) -> Int:
        return Int(self.builder, self.builder.select(condition.value, raw(then), raw(otherwise)))

    def choose_lazily(self, condition: Int, then: Callable[[], Int], otherwise: Int) -> Int:
        """Like `choose`, but compute `then` only if it is chosen, for one that is slow and seldom needed."""
        before = self.builder.block
        with self.builder.if_then(condition.value, likely=False):
            value, within = then(), self.builder.block
        chosen = self.builder.phi(INDEX)
        chosen.add_incoming(otherwise.value, before)
        chosen.add_incoming(value.value, within)
        return Int(self.builder, chosen)

    def min(self, first: Int, *others: Int | int) -> Int:
        return reduce(lambda least, other: self.choose(least < other, least, other), others, first)

    def max(self, first: Int, *others: Int | int) -> Int:
        return reduce(lambda most, other: self.choose(most > other, most, other), others, first)

    @contextmanager
    def loop(self, start: Int | int, stop: Int | int, step: int = 1) -> Iterator[Int]:
        """Write `for index in range(start, stop, step)` around the enclosed code."""
        builder, before = self.builder, self.builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = Int(builder, builder.phi(INDEX))
        index.value.add_incoming(raw(start), before)
        builder.cbranch((index < stop).value, body, after)
        builder.position_at_end(body)
        yield index
        index.value.add_incoming((index + step).value, builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def summed(self, first: Any, count: Int, term: Callable[[Int], Any]) -> Any:
        """Return `first + term(0) + ... + term(count - 1)`, for vectors of integers."""
        builder = self.builder
        with builder.goto_entry_block():
            total = builder.alloca(first.type)
        builder.store(first, total)
        with self.loop(0, count) as index:
            builder.store(builder.add(builder.load(total, typ=first.type), term(index)), total)
        return builder.load(total, typ=first.type)

    def compiled(self) -> Callable[..., None]:
        """Compile the function. A call of the result releases the GIL."""
        self.builder.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        self.builder.module.triple, self.builder.module.data_layout = machine.triple, str(machine.target_data)
        module = binding.parse_assembly(str(self.builder.module), binding.create_context())
        module.verify()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        function: Any = ctypes.CFUNCTYPE(None, *self._types)(engine.get_function_address("function"))
        function.engine = engine  # which owns the code
        return function
