"""`@jit`, in its two styles.

A lazy function is a factory: it returns a `@T.prim_func`, and calling it gives a compiled kernel. An eager function is
itself the kernel, and calling it runs it. Either way a warm call only binds its arguments and looks a kernel up,
and one of the usual forms is served by the core alone.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import Any, NoReturn, overload

from tilewright import _core, _dynamo, _kernel, _options, _shortcuts
from tilewright._eager import EagerFunction, Template, recognize
from tilewright._kernel import JITKernel
from tilewright.language import PrimFunc, dtype
from tilewright.language._decorators import redecorated
from tilewright.language._tracer import Macro, Staged

# Two of these are equal only if they mean the same, unlike 1, 1.0 and True, or 0.0 and -0.0.
_PLAIN_KEYS = frozenset({int, str, dtype, type(None)})


def _key(value: object) -> object:
    kind = type(value)
    if kind in _PLAIN_KEYS:
        return value
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, tuple | list):
        return kind, *map(_key, value)
    if isinstance(value, dict):
        return kind, frozenset((_key(name), _key(item)) for name, item in value.items())
    if isinstance(value, set):
        return kind, frozenset(map(_key, value))
    if not isinstance(value, Hashable):
        raise TypeError(
            f"a compile-time argument must be hashable, or a list, set or dict, but one is a {kind.__name__}"
        )
    return kind, value


def _make_binder(name: str, signature: inspect.Signature, run_time: Iterable[str]) -> Callable[..., Any]:
    """A function of that signature, which returns the key of its compile-time arguments and the run-time ones.

    It is generated because Python binds arguments twenty times faster than `inspect` does. Unknown keywords go into
    the key, since they may give values to `T.const` names.
    """
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        parameters.append(inspect.Parameter("__keywords", inspect.Parameter.VAR_KEYWORD))
    *named, extra = parameters
    defaults = [each for each in named if each.default is not each.empty]
    header = inspect.Signature(
        [each.replace(default=None) if each.default is not each.empty else each for each in parameters]
    )
    keys = [
        f"{each.name} if __type({each.name}) in __plain else __key({each.name})"
        for each in named
        if each.name not in run_time
    ]
    keys.append(f"__key({extra.name}) if {extra.name} else None")
    arguments = "".join(f"{each}, " for each in run_time)
    namespace: dict[str, Any] = {"__type": type, "__plain": _PLAIN_KEYS, "__key": _key}
    exec(f"def bind{header}: return ({', '.join(keys)},), ({arguments})", namespace)
    binder = namespace["bind"]
    binder.__qualname__ = name
    binder.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    binder.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    return binder  # type: ignore[no-any-return]


class _Reached(BaseException):
    """Carries the arguments that a function's decorators pass on. It is no Exception, so that they let it by."""


def _stop(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _Reached(arguments, keywords)


class JITImpl(_core.Dispatcher):
    """A function under `@jit`. The keywords of `jit` are its attributes."""

    def __init__(
        self,
        func: Callable[..., Any],
        out_idx: int | Sequence[int] | None = None,
        target: object = None,
        target_host: object = None,
        execution_backend: str | None = None,
        verbose: bool | None = None,
        pass_configs: _options.PassConfigs | None = None,
        debug_root_path: str | Path | None = None,
        compile_flags: _options.Flags = None,
        workspace_idx: int | Sequence[int] | None = None,
        platform: str | None = None,
    ) -> None:
        functools.update_wrapper(self, func, updated=())
        self.func = func
        self.signature = inspect.signature(func)
        self.out_idx = out_idx
        self.target = target
        self.target_host = target_host
        self.execution_backend = execution_backend
        self.verbose = verbose
        self.pass_configs = pass_configs
        self.debug_root_path = debug_root_path
        self.compile_flags = compile_flags
        self.workspace_idx = workspace_idx
        self.platform = platform
        original = inspect.unwrap(func)
        self._staged = Staged(original) if inspect.isfunction(original) else None
        self._kernel_cache: dict[Hashable, JITKernel] = {}
        self._templates: dict[Hashable, Template] = {}
        self._shortcuts: list[_shortcuts.Shortcut] = []
        # The style is not settled before the first call, but only a factory has a reason to name `prim_func`.
        self._seems_a_factory = bool(self._staged) and "prim_func" in original.__code__.co_names
        if self._seems_a_factory:
            _dynamo.trace_factory(self)
        else:
            _dynamo.keep_whole(self)

    @functools.cached_property
    def _eager(self) -> EagerFunction | None:
        """Decided at the first use rather than when decorated, since the body may name later globals."""
        function = recognize(self._staged) if self._staged else None
        if function and self.out_idx is not None:
            raise _core.CompileError(
                f"error: `{self.func.__name__}` is in the eager style, where out_idx has no meaning\n"
                "   = hint: make its outputs with T.empty and return them"
            )
        return function

    @functools.cached_property
    def _decorated(self) -> Callable[..., Any] | None:
        """An eager function with decorators of its own. They run at each call, and see the caller's tensors."""
        func = self.func._staged._decorated if isinstance(self.func, Macro) else self.func
        return func if self._eager and hasattr(func, "__wrapped__") else None

    def _past_decorators(self, arguments: Any, keywords: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments that would reach the body."""
        if self._decorated is None:
            return arguments, keywords
        try:
            redecorated(self._decorated, _stop)(*arguments, **keywords)
        except _Reached as reached:
            return reached.args[0], reached.args[1]
        raise _core.CompileError(f"error: the decorators of `{self.func.__name__}` returned without calling it")

    @functools.cached_property
    def _bind(self) -> Callable[..., tuple[Hashable, tuple[Any, ...]]]:
        name = getattr(self.func, "__qualname__", "kernel")
        return _make_binder(name, self.signature, self._eager.run_time_names if self._eager else ())

    @property
    def __jit_impl__(self) -> JITImpl:
        """Where the adapter's programs look for these attributes."""
        return self

    @property
    def mode(self) -> str:
        """Either "lazy" or "eager"."""
        return "eager" if self._eager else "lazy"

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        run = self._run if self._decorated is None else redecorated(self._decorated, self._run)
        return run(*arguments, **keywords)

    def _run(self, /, *arguments: Any, **keywords: Any) -> Any:
        key, values = self._bind(*arguments, **keywords)
        eager = self._eager
        if eager is None:
            if key not in self._kernel_cache:
                self._kernel_cache[key] = self.compile(*arguments, **keywords)
                self._add_shortcut(arguments, keywords, self._kernel_cache[key])
            return self._kernel_cache[key]
        template = self._templates.get(key)
        if template is None:
            template = self._templates[key] = eager.template(arguments, keywords)[0]
        constants = template.read_constants(values)
        kernel = self._kernel_cache.get((key, constants))
        if kernel is None:
            kernel = self._kernel_cache[key, constants] = self._compile(template.trace(constants))
            if template.plain_extents is not None and self._decorated is None:
                names = eager.run_time_names
                origins = [(names[position], axis) for position, axis in template.plain_extents]
                self._add_shortcut(arguments, keywords, kernel, dict(zip(names, values, strict=True)), origins)
        return kernel(*values)

    def _add_shortcut(self, *call: Any) -> None:
        if len(self._shortcuts) < _shortcuts.MOST_SHORTCUTS and (found := _shortcuts.describe(self.signature, *call)):
            self._shortcuts.append(found)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """Like a plain function, it is pickled by name, and a copy is the thing itself."""
        return str(self.func.__qualname__)

    def __repr__(self) -> str:
        return f"<jitted function {getattr(self.func, '__qualname__', self.func)}>"

    def get_tir(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        """The traced program. An eager function's tensors may be left out, if keywords give its `T.const` values."""
        arguments, keywords = self._past_decorators(arguments, keywords)
        return self._trace(*arguments, **keywords)

    def _trace(self, /, *arguments: Any, **keywords: Any) -> PrimFunc:
        if self._eager:
            template, values = self._eager.template(arguments, keywords)
            return template.trace(template.read_constants(values))
        program = self.func(*arguments, **keywords)
        if not isinstance(program, PrimFunc):
            raise _core.CompileError(
                f"error: a function under @jit returned a {type(program).__name__}\n"
                "   = hint: it must return a @T.prim_func, or itself hold `with T.Kernel(...)`"
            )
        return program

    def _settings(self) -> dict[str, Any]:
        names = "out_idx", "execution_backend", "target", "target_host", "verbose", "pass_configs", "compile_flags"
        return {name: getattr(self, name) for name in (*names, "workspace_idx", "platform")}

    def _compile(self, program: PrimFunc) -> JITKernel:
        kernel = _kernel.compile(program, **self._settings())
        if self.debug_root_path:
            stem = Path(self.debug_root_path, program._program.name)
            kernel.export_sources(stem.with_suffix(".c" if kernel.target == "cpu" else ".cu"), stem.with_suffix(".ir"))
        return kernel

    def compile(self, /, *arguments: Any, **keywords: Any) -> JITKernel:
        """A new kernel for these arguments. An eager function is not run."""
        return self._compile(self.get_tir(*arguments, **keywords))

    def get_kernel_source(self, /, *arguments: Any, **keywords: Any) -> str:
        return self.compile(*arguments, **keywords).get_kernel_source()

    def par_compile(
        self,
        configs: Iterable[Mapping[str, Any] | Sequence[Any]],
        num_workers: int | None = None,
        ignore_error: bool = False,
    ) -> list[JITKernel | None]:
        """Compile several at once. Each configuration is a dict of keywords, or a tuple of arguments."""
        programs = [self.get_tir(**each) if isinstance(each, Mapping) else self.get_tir(*each) for each in configs]
        return _kernel.par_compile(programs, num_workers=num_workers, ignore_error=ignore_error, **self._settings())


@overload
def jit(func: Callable[..., Any], /, **settings: Any) -> JITImpl: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], JITImpl]: ...
def jit(func: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Compile a function when it is called, once for each set of compile-time arguments.

    The keywords are those of `compile`, and `debug_root_path`, a folder to write the generated source to.

    Example:
        @tilewright.jit
        def doubled(x):
            n = T.const("n")
            x: T.Tensor((n,), T.float32)
            y = T.empty((n,), T.float32)
            with T.Kernel(T.ceildiv(n, 256)) as block:
                for i in T.Parallel(256):
                    y[block * 256 + i] = 2 * x[block * 256 + i]
            return y
    """
    return functools.partial(JITImpl, **settings) if func is None else JITImpl(func, **settings)
