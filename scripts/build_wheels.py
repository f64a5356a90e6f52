"""Builds Linux wheels that bundle every compiled kernel, into dist/. `make wheels` runs this.

Usage: python scripts/build_wheels.py [x86_64] [aarch64]
"""

import importlib
import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, get_type_hints

import nullsteer.kernels
from nullsteer.export.library import ENTRY_POINTS
from nullsteer.kernels.runtime.cache import BUNDLED_DIRECTORY, CacheEntry, get_cache_directory
from nullsteer.kernels.runtime.compile import EntryPoint, compile_stage
from nullsteer.kernels.runtime.parallel import compile_all
from nullsteer.kernels.runtime.target import TARGET, TARGETS

PROJECT_DIRECTORY = Path(__file__).parents[1]
BUNDLE_OPTION = "--bundle"  # with which this script runs itself on an unpacked wheel, once for each target


def is_step(function: Any) -> bool:
    """Return whether `function` has the signature of a stage: one state, and no result."""
    hints = get_type_hints(function.py_func)
    return hints.pop("return", None) is type(None) and [hasattr(hint, "_fields") for hint in hints.values()] == [True]


def find_entry_points() -> list[EntryPoint]:
    entry_points = [*ENTRY_POINTS.values()]
    for module in pkgutil.walk_packages(nullsteer.kernels.__path__, "nullsteer.kernels."):
        for name, function in inspect.getmembers(importlib.import_module(module.name), lambda f: hasattr(f, "py_func")):
            entry_points += [function] if isinstance(function, EntryPoint) else []
            entry_points += [compile_stage(function)] if not name.startswith("_") and is_step(function) else []
    return [*dict.fromkeys(entry_points)]


def bundle_kernels() -> None:
    entry_points = find_entry_points()
    compile_all([], entry_points)
    BUNDLED_DIRECTORY.mkdir(exist_ok=True)
    for entry_point in entry_points:
        file_name = CacheEntry(entry_point.name, entry_point.__module__, TARGET).file_name
        shutil.copyfile(get_cache_directory() / file_name, BUNDLED_DIRECTORY / file_name)


def run_python(*arguments: str | Path, **variables: str) -> None:
    subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True)


def build_wheel(architecture: str, directory: Path) -> None:
    shutil.rmtree(PROJECT_DIRECTORY / "build/lib", ignore_errors=True)  # setuptools would keep deleted modules
    run_python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, PROJECT_DIRECTORY)
    (wheel,) = directory.glob("*.whl")
    run_python("-m", "wheel", "unpack", "--dest", directory / "unpacked", wheel)
    (package,) = (directory / "unpacked").iterdir()
    for name, target in TARGETS.items():
        if target.architecture == architecture:
            print(f"Compiling for {name}", flush=True)
            variables = {"NULLSTEER_TARGET": name, "PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": "1"}
            run_python(__file__, BUNDLE_OPTION, **variables)
    run_python("-m", "wheel", "pack", "--dest-dir", directory, package)
    python_tag = f"--python-tag=cp{sys.version_info.major}{sys.version_info.minor}"
    run_python("-m", "wheel", "tags", "--remove", python_tag, f"--platform-tag=manylinux_2_17_{architecture}", wheel)
    (wheel,) = directory.glob("*.whl")
    (PROJECT_DIRECTORY / "dist").mkdir(exist_ok=True)
    shutil.copy(wheel, PROJECT_DIRECTORY / "dist")


if __name__ == "__main__":
    architectures = [*dict.fromkeys(target.architecture for target in TARGETS.values())]
    if sys.argv[1:] == [BUNDLE_OPTION]:
        bundle_kernels()
    elif not set(sys.argv[1:]) <= set(architectures):
        sys.exit(f"unknown architecture in {sys.argv[1:]}; expected any of {architectures}")
    else:
        for architecture in sys.argv[1:] or architectures:
            with tempfile.TemporaryDirectory() as directory:
                build_wheel(architecture, Path(directory))
