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

from trainer.host import cpu_features

INDEX, INT32, INT16, INT8 = map(ir.IntType, (64, 32, 16, 8))
VOID, FLOAT = ir.VoidType(), ir.FloatType()
ELEMENTS: dict[type, Any] = {np.uint8: INT8, np.int16: INT16, np.int32: INT32, np.int64: INDEX, np.float32: FLOAT}


def _operator(instruction: str, *arguments: str) -> Callable[["Int", "Int | int"], "Int"]:
    return lambda self, other: Int(self.builder, getattr(self.builder, instruction)(*arguments, self.value, raw(other)))


@dataclass(frozen=True, eq=False)
class Int:
    """An integer, or a truth value, that the function computes when it runs."""

    builder: Any
    value: Any

    __add__, __sub__, __mul__, __mod__ = map(_operator, ("add", "sub", "mul", "srem"))
    __and__, __or__, __rshift__ = map(_operator, ("and_", "or_", "ashr"))
    __lt__, __ge__, __gt__, equals = (_operator("icmp_signed", sign) for sign in ("<", ">=", ">", "=="))

    def __neg__(self) -> "Int":
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("This is known only when the function runs. Use Function.choose.")


def in_every_lane(number: Int, lanes: int) -> Any:
    integers = ir.VectorType(INT32, lanes)
    one = number.builder.insert_element(integers(None), number.builder.trunc(number.value, INT32), INT32(0))
    return number.builder.shuffle_vector(one, one, integers(None))


def raw(number: Any) -> Any:
    """Return an integer of either kind as one of LLVM's values, and those as they are."""
    return INDEX(number) if isinstance(number, int) else getattr(number, "value", number)


def address_of(symbol: Any) -> Any:
    """Return the address of a function that ctypes holds."""
    return ctypes.cast(symbol, ctypes.c_void_p).value


@dataclass(frozen=True)
class Array:
    """An array's memory, indexed by element."""

    builder: Any
    start: Any
    element: Any

    def __getitem__(self, index: Int | int) -> Int:
        widen = self.builder.zext if self.element == INT8 else self.builder.sext
        return Int(self.builder, widen(self.load(index), INDEX))

    def __setitem__(self, index: Int | int, number: Int | int) -> None:
        self.store(index, self.builder.trunc(raw(number), self.element))

    def address(self, index: Int | int) -> Any:
        return self.builder.gep(self.start, [raw(index)], source_etype=self.element)

    def load(self, index: Int | int, lanes: int | None = None) -> Any:
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return self.builder.load(self.address(index), typ=kind, align=1)

    def store(self, index: Int | int, value: Any, align: int = 1) -> Any:
        return self.builder.store(value, self.address(index), align=align)


@dataclass(frozen=True)
class _Pointer:
    """Passes an array through ctypes, in half of the time that NumPy's `ndpointer` holds the GIL."""

    dtype: type
    may_be_strided: bool

    def from_param(self, array: Any) -> ctypes.c_void_p:
        if array.dtype != self.dtype or not (self.may_be_strided or array.flags.c_contiguous):
            raise TypeError(f"The array must be contiguous, and of {self.dtype.__name__}.")
        return ctypes.c_void_p(array.ctypes.data)


class Function:
    """An LLVM function that is being written."""

    def __init__(self, arrays: Sequence[type], integers: int, strided: int = 0, library: Any = None) -> None:
        """Begin a function of arrays of these dtypes, then that many integers, which returns nothing.

        The first `strided` arrays need not be contiguous. It may call the functions of a ctypes `library`.
        """
        self.library = library
        kind = ir.FunctionType(VOID, [ir.PointerType()] * len(arrays) + [INDEX] * integers)
        function = ir.Function(ir.Module(), kind, "function")
        if cpu_features().get("avx2"):  # a spilled vector that straddles two cache lines is slow to read back
            function.attributes.add("nounwind")  # llvmlite writes the alignment only beside another attribute
            function.attributes.alignstack = 64
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arrays = [Array(self.builder, function.args[place], ELEMENTS[dtype]) for place, dtype in enumerate(arrays)]
        self.integers = [Int(self.builder, argument) for argument in function.args[len(arrays) :]]
        self.types: list[Any] = [_Pointer(dtype, place < strided) for place, dtype in enumerate(arrays)]
        self.types += [ctypes.c_int64] * integers

    def choose(self, condition: Int, then: Int | int, otherwise: Int | int) -> Int:
        return Int(self.builder, self.builder.select(condition.value, raw(then), raw(otherwise)))

    def choose_lazily(self, condition: Int, then: Callable[[], Int], otherwise: Int) -> Int:
        """Like `choose`, but compute `then` only if it is chosen, for one that is slow and seldom needed."""
        chosen = self.variable(otherwise)
        with self.when(condition, likely=False):
            chosen[0] = then()
        return chosen[0]

    def min(self, first: Int, *others: Int | int) -> Int:
        return reduce(lambda least, other: self.choose(least < other, least, other), others, first)

    def max(self, first: Int, *others: Int | int) -> Int:
        return reduce(lambda most, other: self.choose(most > other, most, other), others, first)

    def variable(self, first: Any) -> Array:
        """Return an array of one integer or vector, which the compiler keeps in a register."""
        first = raw(first)
        with self.builder.goto_entry_block():
            variable = Array(self.builder, self.builder.alloca(first.type), first.type)
        variable.store(0, first)
        return variable

    def when(self, condition: Int, likely: bool | None = None) -> Any:
        """Write `if condition` around the enclosed code."""
        return self.builder.if_then(condition.value, likely)

    @contextmanager
    def loop(self, start: Int | int, stop: Int | int, step: int = 1) -> Iterator[Int]:
        """Write `for index in range(start, stop, step)` around the enclosed code."""
        builder, index = self.builder, self.variable(start)
        builder.branch(test := builder.append_basic_block())
        builder.position_at_end(test)
        with self.when(index[0] < stop):
            yield index[0]
            index[0] += step
            builder.branch(test)

    def summed(self, first: Any, count: Int, term: Callable[[Int], Any]) -> Any:
        """Return `first + term(0) + ... + term(count - 1)`, for vectors of integers."""
        total = self.variable(first)
        with self.loop(0, count) as index:
            total.store(0, self.builder.add(total.load(0), term(index)))
        return total.load(0)

    def call(self, name: str, *arguments: Any, result: Any = VOID) -> Any:
        """Call a function of the library's, of C's or of LLVM's."""
        if hasattr(self.library, name):
            binding.add_symbol(name, address_of(self.library[name]))
        values, module = list(map(raw, arguments)), self.builder.module
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), values)

    def compiled(self, *callbacks: Any) -> Callable[..., None]:
        """Compile the function, which holds the addresses of `callbacks`. A call of the result releases the GIL."""
        self.builder.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), cpu_features().flatten(), jit=True
        )
        self.builder.module.triple, self.builder.module.data_layout = machine.triple, str(machine.target_data)
        module = binding.parse_assembly(str(self.builder.module), binding.create_context())
        module.verify()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        function: Any = ctypes.CFUNCTYPE(None, *self.types)(engine.get_function_address("function"))
        function.code = engine, callbacks  # which must live as long
        return function


def begin(*dtypes: type, sizes: int = 1) -> tuple[Function, list[Array]]:
    """Begin a kernel of tensors' addresses, which are quicker to pass than arrays, and then of their sizes."""
    function = Function(dtypes, sizes)
    function.types[: len(dtypes)] = [ctypes.c_void_p] * len(dtypes)
    return function, function.arrays
