"""What a rewritten function calls. Compile-time operands get Python's meaning, and run-time ones build the program."""

from __future__ import annotations

import functools
import numbers
import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from tilewright.language import _loops, _math
from tilewright.language._buffers import Buffer, BufferLoad, BufferRegion, Ref, place_of
from tilewright.language._context import Position, Trace, fail, program
from tilewright.language._tensors import Tensor, make_tensor
from tilewright.language._values import Held, Operand, PrimExpr, Var, node, wrap

Thunk = Callable[[], Any]


def is_run_time(value: object) -> bool:
    return value._node.value is None if isinstance(value, PrimExpr) else isinstance(value, BufferRegion | Held)


class Branch:
    """An `if` on a compile-time condition."""

    def __init__(self, enters_first: bool) -> None:
        self.enters_first = enters_first

    def enters_second(self) -> bool:
        return not self.enters_first

    def end(self) -> None:
        pass


class DeviceBranch(Branch):
    """Both arms are traced."""

    def __init__(self, condition: Operand) -> None:
        super().__init__(True)
        program().begin_branch(node(condition))

    def enters_second(self) -> bool:
        program().begin_otherwise()
        return True

    def end(self) -> None:
        program().end_statement()


class ExpandedLoop:
    """A `for` over a Python iterable, whose body is traced for each item."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items
        self._depth = program().control_depth()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def jump(self, is_break: bool) -> bool:
        """Whether Python is to take the jump."""
        if program().control_depth() != self._depth:
            fail(
                "a loop over a Python iterable is expanded while tracing, so a run-time condition cannot leave it",
                "loop with `range` or T.serial",
            )
        return True


class DeviceLoop(ExpandedLoop):
    """The body is traced once."""

    def jump(self, is_break: bool) -> bool:
        if is_break:
            program().break_loop()
        else:
            program().continue_loop()
        return False


class WhileLoop(DeviceLoop):
    def __init__(self) -> None:
        program().begin_while()

    def trips(self, condition: object) -> Iterator[None]:
        is_decided = not is_run_time(condition)
        program().continue_while(node(bool(condition) if is_decided else condition))
        if not is_decided:
            yield
        program().end_statement()


class _Binding(NamedTuple):
    value: object
    scope: int
    target: BufferRegion | Held | None  # Where assigning to the name stores.
    hides_outer: bool  # The name meant something else when its run-time scope was entered.
    hidden: _Binding | None = None  # What it meant then, if it means that again afterwards.


class Frame:
    """One call of a rewritten function: its names, and the scopes that they were bound in."""

    def __init__(self, trace: Trace, positions: list[Position], references: Collection[str]) -> None:
        self._trace = trace
        self._builder = trace.builder
        self._positions = positions
        self._references = references
        self._depth = trace.builder.control_depth()
        self._bindings: dict[str, _Binding] = {}

    def at(self, index: int) -> None:
        self._trace.move_to(self._positions[index])

    def refuse(self, message: str, hint: str) -> NoReturn:
        fail(message, hint)

    # Names.

    def read(self, name: str, value: Any) -> Any:
        binding = self._bindings.get(name)
        if binding is not None and binding.value is value and not self._builder.is_open(binding.scope):
            while binding.hidden is not None and not self._builder.is_open(binding.scope):
                binding = binding.hidden
                value = binding.value
            if not self._builder.is_open(binding.scope):
                self._check_escape(name, binding)
        if isinstance(value, Held):
            return value._reading()
        return value._place._element(BufferLoad) if type(value) is Ref else value

    def _check_escape(self, name: str, binding: _Binding) -> None:
        """Tracing runs each arm and body once, so after one a name has whatever value the text gave it last."""
        hint = "to carry a value out, assign it to a T.alloc_var made earlier"
        if is_run_time(binding.value) or (binding.hides_outer and isinstance(binding.value, Operand)):
            fail(f"`{name}` is used outside the run-time branch, loop or kernel where it was assigned", hint)
        if binding.hides_outer:
            message = (
                f"`{name}` is a Python value, so it stays {binding.value!r} whether or not its assignment ran; {hint}"
            )
            warnings.warn(message, stacklevel=3)

    def snapshot(self, name: str, value: Any) -> Any:
        """A run-time value as it is now. Other objects, and what they hold, stay as they are."""
        if isinstance(value, BufferRegion):
            return value._fixed() if self._builder.is_in_kernel() else value
        if isinstance(value, Held):
            return value._now()
        if not isinstance(value, PrimExpr) or type(value) is Ref or (isinstance(value, Var) and value._is_symbol):
            return value
        result = wrap(self._builder.bind(name, value._node))
        if not is_run_time(result):
            return result.value if result.dtype == "int32" else result
        result._origin, result._pointee = value._origin, value._pointee
        return result

    def _remember(self, name: str, value: Any, target: BufferRegion | Held | None = None) -> Any:
        scope, old = self._builder.scope(), self._bindings.get(name)
        hides_outer = False
        if old is not None and self._builder.control_depth() > 0:
            is_same = old.value is value or (type(value) in (int, float, str) and repr(old.value) == repr(value))
            is_outer = old.scope != scope and self._builder.is_open(old.scope)
            hides_outer = (is_outer and not is_same) or (old.hides_outer and (is_outer or old.scope == scope))
        self._bindings[name] = _Binding(value, scope, target, hides_outer)
        return value

    def define(self, name: str, value: Any) -> Any:
        """Bind a name afresh, whatever it meant before."""
        if type(value) is Ref:
            return self._remember(name, value, value._place)
        if isinstance(value, Held) and value._is_variable:
            return self._remember(name, value, value)
        return self._remember(name, self.snapshot(name, value))

    def define_index(self, name: str, value: Any) -> Any:
        """In the adapter's dialect, a loop's index hides an outer name only until the loop ends."""
        old, defined = self._bindings.get(name), self.define(name, value)
        while old is not None and not self._builder.is_open(old.scope):
            old = old.hidden
        if self._builder.ascend_dialect() == "adapter":
            self._bindings[name] = self._bindings[name]._replace(hidden=old)
        return defined

    def assign(self, name: str, value: Any) -> Any:
        binding = self._bindings.get(name)
        is_value = isinstance(value, PrimExpr | numbers.Real) and type(value) is not Ref
        is_value = is_value or (isinstance(value, Held) and not value._is_variable)
        if is_value and binding and binding.target and name != "_" and self._builder.is_open(binding.scope):
            binding.target._store(value)
            return binding.value
        return self.define(name, value)

    def forget(self, name: str) -> None:
        self._bindings.pop(name, None)

    def receive(self, name: str, value: Any) -> Any:
        """Bind a parameter: by reference if it is annotated `T.Ref`, and otherwise by value."""
        if name not in self._references:
            return self.define(name, value)
        if isinstance(value, Held):
            return self.define(name, value._reference())
        if not isinstance(value, BufferLoad | BufferRegion):
            fail(f"`{name}` is a T.Ref, but `{value!r}` is no variable, element or slice", "make it a T.alloc_var")
        place = place_of(value)._fixed()
        return self._remember(name, place._element(Ref) if isinstance(value, BufferLoad) else place, place)

    def is_pointer(self, name: str) -> bool:
        binding = self._bindings.get(name)
        return binding is not None and isinstance(binding.value, PrimExpr) and binding.value.dtype == "handle"

    def declare(self, name: str, pointer: PrimExpr, annotation: object) -> object:
        """A bare annotation gives a pointer its shape."""
        if not isinstance(annotation, Tensor):
            return pointer
        tensor = make_tensor(pointer, annotation.shape, annotation.dtype, annotation.strides)
        self._trace.tensor_declared(name, tensor)
        return self._remember(name, tensor)

    def unpack(self, value: Any) -> Any:
        """With one extent, `as b` and `as (b,)` both work."""
        return (value,) if isinstance(value, PrimExpr) else value

    def update(self, operation: str, old: object, operand: object) -> Any:
        return getattr(operator, operation)(old, operand)

    def evaluate(self, value: object) -> None:
        """An expression stands as a statement, for the sake of its effects."""
        if isinstance(value, PrimExpr) and self._builder.is_in_kernel():
            self._builder.evaluate(value._node)

    # Conditions.

    def _optional(self, operand: Thunk) -> Any:
        self._builder.begin_optional()
        try:
            return operand()
        finally:
            self._builder.end_optional()

    def _short_circuit(self, is_and: bool, value: Any, others: Iterable[Thunk]) -> Any:
        for other in others:
            if is_run_time(value):
                right = self._optional(other)
                value = (_math.And if is_and else _math.Or)(value, right if isinstance(right, Operand) else bool(right))
            elif bool(value) != is_and:
                break
            else:
                value = other()
        return value

    def both(self, first: object, *others: Thunk) -> Any:
        return self._short_circuit(True, first, others)

    def either(self, first: object, *others: Thunk) -> Any:
        return self._short_circuit(False, first, others)

    def negate(self, value: Any) -> Any:
        return _math.Not(value) if is_run_time(value) else not value

    def choose(self, condition: Any, if_true: Thunk, if_false: Thunk) -> Any:
        if is_run_time(condition):
            return _math.if_then_else(condition, self._optional(if_true), self._optional(if_false))
        return if_true() if condition else if_false()

    def compare(self, first: object, *links: tuple[Callable[[Any, Any], Any], Thunk]) -> Any:
        """`a < b < c` evaluates `b` once."""
        operands = [first]

        def test(comparison: Callable[[Any, Any], Any], operand: Thunk) -> Any:
            operands.append(operand())
            return comparison(operands[-2], operands[-1])

        return self.both(True, *(functools.partial(test, *link) for link in links))

    def contains(self, value: Any, choices: Any) -> Any:
        """Python would compare a run-time value by identity, and quietly find it in no list of numbers."""
        is_listed = isinstance(choices, tuple | list | set | range) and all(
            isinstance(each, numbers.Real) for each in choices
        )
        if is_run_time(value) and is_listed:
            return functools.reduce(_math.Or, (value == each for each in choices), False)
        return value in choices

    # Statements.

    def branch(self, condition: Any) -> Branch:
        if isinstance(condition, Buffer) or is_run_time(condition):
            return DeviceBranch(condition)
        return Branch(bool(condition))

    def loop_function(self, function: object) -> object:
        """`range` in a `for` statement is a device loop, and takes run-time bounds."""
        return _loops.serial if function is range else function

    def loop(self, items: Any) -> ExpandedLoop:
        if isinstance(items, range):
            items = _loops.serial(items.start, items.stop, items.step)
        if isinstance(items, _loops.Loop):
            expansion = items._expansion()
            return DeviceLoop(items._trace()) if expansion is None else ExpandedLoop(expansion)
        if isinstance(items, Operand):
            fail(f"`{items!r}` is only known at run time, and cannot be iterated over", "loop with `range` or T.serial")
        return ExpandedLoop(items)

    def while_loop(self) -> WhileLoop:
        return WhileLoop()

    def require(self, condition: Any, message: Thunk) -> None:
        if is_run_time(condition):
            self._builder.require(node(condition), str(message() or "an assertion failed"))
        elif not condition:
            raise AssertionError(message() or "an assertion failed")

    def leave(self, value: object) -> object:
        if self._builder.control_depth() != self._depth:
            fail("`return` cannot stand under a run-time branch or loop", "to end a thread, use T.thread_return()")
        return value
