"""The decorators that compile kernels."""

import ctypes
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from types import SimpleNamespace
from typing import Any, cast, get_type_hints

import numba
from llvmlite import binding
from numba import _dynfunc, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment

from nullsteer.kernels.runtime import codegen
from nullsteer.kernels.runtime.cache import CacheEntry, announce_compiling
from nullsteer.kernels.runtime.state import PackedState, StateType, get_numba_type
from nullsteer.kernels.runtime.target import HOST, TARGET, Target

COMPILE_OPTIONS = {
    "_nrt": False,  # without Numba's runtime, a kernel that allocates does not compile
    "no_rewrites": True,  # they are for array expressions
    "error_model": "numpy",  # division by zero must not raise
    "fastmath": {"contract", "reassoc", "nsz"},  # NaN and infinity stay visible to the health checks
}
STAGE_SUFFIX = ".stage"  # ends the symbol of a step's C entry point
HELPER_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": codegen.LinkOnlyCompiler}


def helper[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """A function that only compiled code calls. It is typed by its arguments, and linked into each caller."""
    dispatcher = numba.njit(**COMPILE_OPTIONS, **HELPER_OPTIONS, **options)(function)
    get_template = dispatcher.get_call_template  # which would compile again for each literal argument
    dispatcher.get_call_template = lambda values, keywords: get_template([*map(types.unliteral, values)], keywords)
    return cast(Function, dispatcher)


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper of a few lines, inlined so that its lanes stay in registers."""
    return helper(function, forceinline=True)


def view[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that returns a slice. Without its runtime, Numba allows that only if it is inlined before typing."""
    return cast(Function, numba.njit(inline="always", **COMPILE_OPTIONS)(function))


class EntryPoint:
    """A helper that is compiled to its annotations into an object file of its own, at first use."""

    build_object: Callable[[Any, str, Target], codegen.ObjectFile]

    def __init__(self, dispatcher: Any, suffix: str = "") -> None:
        self.dispatcher, self.py_func = dispatcher, dispatcher.py_func
        update_wrapper(cast(Any, self), self.py_func)
        self.name = f"{self.py_func.__module__}.{self.py_func.__name__}{suffix}"
        self._objects: dict[Target, codegen.ObjectFile] = {}

    @cached_property
    def argument_types(self) -> tuple[Any, ...]:
        hints = get_type_hints(self.py_func, include_extras=True)
        return tuple(get_numba_type(hint) for name, hint in hints.items() if name != "return")

    def load_cached(self, target: Target) -> codegen.ObjectFile | None:
        if target not in self._objects and (
            object_file := CacheEntry(self.name, self.__module__, target).load_object()
        ):
            self._objects[target] = object_file
        return self._objects.get(target)

    @global_compiler_lock
    def get_object(self, target: Target) -> codegen.ObjectFile:
        if not self.load_cached(target):
            announce_compiling()
            self.dispatcher.compile(self.argument_types)
            self._objects[target] = self.build_object(self.dispatcher.overloads[self.argument_types], self.name, target)
            CacheEntry(self.name, self.__module__, target).save_object(self._objects[target])
        return self._objects[target]

    @cached_property
    @global_compiler_lock
    def host_address(self) -> int:
        object_file = self.get_object(HOST)
        for name in object_file.dependencies:
            binding.add_symbol(name, pkgutil.resolve_name(name).host_address)
        codegen.load_object(object_file.code)
        return codegen.get_symbol_address(self.name)


class Kernel(EntryPoint):
    """To compiled callers it is a helper. Python calls it with the types of its annotations."""

    build_object = staticmethod(codegen.build_python_object)

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self.dispatcher)

    @cached_property
    @global_compiler_lock
    def compiled(self) -> Callable[..., Any]:
        """A Numba dispatcher, for its checks of the argument types, whose one overload is the loaded object."""
        address, environment = self.host_address, Environment({})
        environment_address = codegen.get_symbol_address(self.name + codegen.ENVIRONMENT_SUFFIX)
        ctypes.c_void_p.from_address(environment_address).value = id(environment)
        function = _dynfunc.make_function(sys.modules[self.__module__], self.name, "", address, environment, ())
        dispatcher = numba.njit(self.py_func)
        signature = types.none(*self.argument_types)
        dispatcher.add_overload(SimpleNamespace(signature=signature, entry_point=function, objectmode=False))
        dispatcher.disable_compile()
        if not any(isinstance(argument_type, StateType) for argument_type in self.argument_types):
            return dispatcher
        return lambda *values: dispatcher(*(PackedState(v) if isinstance(v, tuple) else v for v in values))

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


class CFunction(EntryPoint):
    """Has the C calling convention: `int` is int64_t, `float` is double, and a state is a pointer."""

    build_object = staticmethod(codegen.build_c_object)

    @property
    def _numba_type_(self) -> Any:
        """Compiled callers call it by its symbol, so it is compiled once however many there are."""
        binding.add_symbol(self.name, self.address)
        return types.ExternalFunction(self.name, types.none(*self.argument_types))

    @property
    def address(self) -> int:
        """When cross-compiling, a unique placeholder that the exporter relocates."""
        return self.host_address if TARGET == HOST else id(self)

    @cached_property
    def ctypes(self) -> Any:
        """For Python, if every parameter is an integer or the address of a state."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(self.argument_types))(self.address)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A cached function of arrays, numbers and states that Python may call too, without the GIL."""
    return cast(Function, Kernel(helper(function)))


def c_function(function: Callable[..., Any]) -> Any:
    """A cached function of numbers and states, for callers that know its `.address` or its symbol."""
    return CFunction(helper(function))


@cache
def compile_stage(step: Any) -> CFunction:
    """Return the C entry point of a helper or a kernel, such as a step, whose one parameter is its state."""
    return CFunction(getattr(step, "dispatcher", step), STAGE_SUFFIX)


def compile_c_function(function: Callable[..., Any], signature: Any) -> Any:
    compiled = c_function(function)
    compiled.host_address  # noqa: B018
    return compiled
