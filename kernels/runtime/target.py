"""The instruction sets that kernels are compiled for.

They are few and fixed, so that the same object code serves this process, a wheel and an exported library.
"""

import os
import sys
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core.registry import cpu_target

X86_LINUX = "x86_64-unknown-linux-gnu"
ARM_LINUX = "aarch64-unknown-linux-gnu"


class Target(NamedTuple):
    triple: str
    cpu: str = ""
    features: tuple[str, ...] = ()  # which the processor must have, and which kernels may test for

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")


TARGETS = {  # the fastest of each architecture first
    "x86-64-v4": Target(X86_LINUX, "x86-64-v4", ("+avx2", "+fma", "+avx512f", "+avx512vnni")),
    "x86-64": Target(X86_LINUX, "x86-64-v3", ("+avx2", "+fma")),
    "x86-64-v2": Target(X86_LINUX, "x86-64-v2"),
    "aarch64": Target(ARM_LINUX, "cortex-a53"),
}


def _select_host_target(preferred: list[Target]) -> Target:
    """Return the first target that this processor runs, or else its architecture's baseline."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    baseline = Target(triple)
    for target in [*preferred, *TARGETS.values()]:
        if target.architecture == baseline.architecture and set(target.features) <= set(features.split(",")):
            return target if sys.platform == "linux" else target._replace(triple=triple)
    return baseline


_requested = [TARGETS[name]] if (name := os.environ.get("NULLSTEER_TARGET")) else []
HOST = _select_host_target(_requested)  # of the code that this process runs
TARGET = _requested[0] if _requested else HOST  # that kernels specialize for; it differs when cross-compiling


@cache
def get_target_machine(target: Target) -> Any:
    """Linux objects are position-independent, for the linker. Elsewhere they use the code model of Numba's JIT."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    options = {"reloc": "pic", "codemodel": "default"} if "linux" in target.triple else {"jit": True}
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(target.features), opt=3, **options
    )
