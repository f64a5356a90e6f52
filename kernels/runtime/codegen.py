"""From a function that Numba has lowered to an object file, and from that to an address in this process.

Numba only infers types and emits LLVM IR. Optimization, machine code and loading are done here, for any target.
"""

import ctypes
import pickle
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.llvm_bindings import create_pass_builder

from nullsteer.kernels.runtime.target import HOST, Target, get_target_machine

ENVIRONMENT_SUFFIX = ".environment"  # of the symbol through which a Python entry point finds Numba's Environment
ERROR_HANDLER = "report_kernel_error"  # the only symbol on the error path of a C entry point
# With `nonlazybind`, as Clang's -fno-plt. LLVM's loader reserves no memory for the GOT entries behind an x86 PLT.
NO_PLT_FLAG = '!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}'


class ObjectFile(NamedTuple):
    code: bytes
    dependencies: list[str]  # the qualified names of the C functions that it calls


class _LinkOnlyLibrary(JITCodeLibrary):
    """Holds IR. Numba's would optimize each helper and emit machine code for it, and do both again in each caller."""

    def _optimize_functions(self, module: Any) -> None:
        builder = _create_pass_builder(HOST)
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba calls `set_env` to bind machine code to Python objects, and this library has no machine code."""
        return SimpleNamespace(set_env=lambda *_: None)


class LinkOnlyCompiler(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "kernel")


def _create_pass_builder(target: Target) -> Any:
    return create_pass_builder(get_target_machine(target), opt=3, loop_vectorize=True)


def build_python_object(result: Any, name: str, target: Target) -> ObjectFile:
    """Export Numba's compile `result` under `name`, as a CPython function that releases the GIL."""
    context, function = result.target_context, result.fndesc
    library = _LinkOnlyLibrary(context.codegen(), name)
    with context.push_code_library(library):
        context.create_cpython_wrapper(library, function, result.environment, None, release_gil=True)
    module = library._final_module
    module.link_in(result.library._final_module, preserve=True)
    module.get_function(function.llvm_cpython_wrapper_name).name = name
    module.get_global_variable(function.env_name).name = name + ENVIRONMENT_SUFFIX
    return _emit_object(module, name, target)


def build_c_object(result: Any, name: str, target: Target) -> ObjectFile:
    """Export Numba's compile `result` under `name`, as a C function that refers to nothing in Python."""
    context, function = result.target_context, result.fndesc
    wrapper_module = context.create_module(name)
    wrapper = ir.Function(wrapper_module, context.get_external_function_type(function), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    callee = context.declare_function(wrapper_module, function)
    status, value = context.call_conv.call_function(builder, callee, function.restype, function.argtypes, wrapper.args)
    with builder.if_then(status.is_error, likely=False):
        handler_type = ir.FunctionType(ir.VoidType(), [status.excinfoptr.type])
        builder.call(cgutils.get_or_insert_function(wrapper_module, handler_type, ERROR_HANDLER), [status.excinfoptr])
    builder.ret(context.get_return_value(builder, function.restype, value))
    module = binding.parse_assembly(str(wrapper_module))
    module.link_in(result.library._final_module, preserve=True)
    return _emit_object(module, name, target)


def _emit_object(module: Any, name: str, target: Target) -> ObjectFile:
    """Only the symbols that start with `name` stay visible."""
    machine = get_target_machine(target)
    module.link_in(binding.parse_assembly(NO_PLT_FLAG))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for symbol in [*module.functions, *module.global_variables]:
        if not symbol.is_declaration and not symbol.name.startswith((name, "llvm.")):
            symbol.linkage = "internal"
    builder = _create_pass_builder(target)
    builder.getModulePassManager().run(module, builder)
    imports = [function for function in module.functions if function.is_declaration]
    for function in imports:
        function.add_function_attribute("nonlazybind")
    dependencies = [function.name for function in imports if function.name.startswith("nullsteer.")]
    return ObjectFile(code=machine.emit_object(module), dependencies=dependencies)


class _ExceptionInfo(ctypes.Structure):
    """The first fields of Numba's excinfo struct."""

    _fields_ = (("pickle_address", ctypes.c_void_p), ("pickle_size", ctypes.c_int32))


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_ExceptionInfo))
def _report_error(info: Any) -> None:
    """An exception cannot leave a C function, so ctypes passes this one to `sys.unraisablehook`."""
    exception_class, arguments, _ = pickle.loads(ctypes.string_at(info[0].pickle_address, info[0].pickle_size))
    raise exception_class(*arguments or ())


@cache
def _get_engine() -> Any:
    """llvmlite's memory manager keeps an object's sections adjacent, which position-independent code requires."""
    binding.add_symbol(ERROR_HANDLER, ctypes.cast(_report_error, ctypes.c_void_p).value)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), get_target_machine(HOST), use_lmm=True)


def load_object(code: bytes) -> None:
    _get_engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _get_engine().finalize_object()


def get_symbol_address(name: str) -> int:
    return _get_engine().get_global_value_address(name)
