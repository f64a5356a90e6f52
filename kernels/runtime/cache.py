"""Compiled kernels on disk: those that a wheel bundles, and the user's cache.

Numba's own cache goes stale when a callee in another file changes, raises where it cannot write, and trusts a file
that a power cut has damaged. This one is keyed on every source that a kernel imports, and checksummed, and any
failure is a miss.
"""

import hashlib
import logging
import os
import pickle
import re
import secrets
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
import platformdirs

from nullsteer.kernels.runtime.codegen import ObjectFile
from nullsteer.kernels.runtime.target import TARGET, Target

DIGEST_BYTES = 32
KERNELS_DIRECTORY = Path(__file__).parents[1]
BUNDLED_DIRECTORY = KERNELS_DIRECTORY / "compiled"  # only `make wheels` creates it
IMPORT_PATTERN = re.compile(r"^from nullsteer\.kernels\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
DIGEST_GLOB = "[0-9a-f]" * 16
EXPIRY_SECONDS = 30 * 24 * 3600
CACHE_ERRORS = (OSError, RuntimeError)  # platformdirs raises the second where there is no home directory
TOOLCHAIN = f"{sys.implementation.cache_tag} {numba.version_info.short} {numba.config.BOUNDSCHECK}"

logger = logging.getLogger("nullsteer")


def _compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@cache
def _find_imports(path: Path) -> list[Path]:
    """Return the kernel modules that `path` imports, which is always as `from nullsteer.kernels... import`."""
    candidates = []
    for module, names in IMPORT_PATTERN.findall(path.read_text("utf-8")):
        package = KERNELS_DIRECTORY.joinpath(*module.split("."))
        candidates += [package, *(package / name for name in re.findall(r"\w+", names))]
    return [source for candidate in candidates if (source := candidate.with_suffix(".py")).is_file()]


@cache
def _hash_sources(module: str) -> bytes:
    """Hash `module` and its transitive imports. Weights are state, and no part of the machine code."""
    file = getattr(sys.modules[module], "__file__", None)  # a kernel typed at the prompt has none
    sources = [Path(file)] if file else sorted(KERNELS_DIRECTORY.rglob("*.py"))
    for path in sources:
        sources += [source for source in dict.fromkeys(_find_imports(path)) if source not in sources]
    return _compute_digest(b"".join(path.read_bytes() for path in sources))


@cache
def get_cache_directory() -> Path:
    root = os.environ.get("NULLSTEER_CACHE") or platformdirs.user_cache_dir("nullsteer")
    return Path(root, _compute_digest(TOOLCHAIN.encode()).hex()[:16])


@cache
def _prune_expired() -> None:
    """Remove the entries not loaded for EXPIRY_SECONDS. The directory may hold the user's files, which stay."""
    for directory in get_cache_directory().parent.glob(DIGEST_GLOB):
        for path in directory.glob(f"*-{DIGEST_GLOB}"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > EXPIRY_SECONDS:
                    path.unlink()
        with suppress(OSError):
            directory.rmdir()


def get_last_save_time() -> int | None:
    """The value changes whenever an entry is saved."""
    with suppress(*CACHE_ERRORS):
        return get_cache_directory().stat().st_mtime_ns
    return None


def is_cache_writable() -> bool:
    with suppress(*CACHE_ERRORS):
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        return os.access(get_cache_directory(), os.W_OK)
    return False


@cache
def announce_compiling() -> None:
    logger.info("compiling kernels%s", "; later runs start at once" if is_cache_writable() else "")


@cache
def _warn_cache_unwritable() -> None:
    logger.warning(
        "the kernel cache cannot be written, so every run starts by compiling: "
        "set NULLSTEER_CACHE to a writable directory with free space"
    )


class CacheEntry:
    def __init__(self, name: str, module: str, target: Target) -> None:
        key = _hash_sources(module) + f"{TOOLCHAIN} {TARGET} {target}".encode()
        self.file_name = f"{name}-{_compute_digest(key).hex()[:16]}"

    def load_object(self) -> ObjectFile | None:
        for get_directory in lambda: BUNDLED_DIRECTORY, get_cache_directory:
            with suppress(*CACHE_ERRORS):
                path = get_directory() / self.file_name
                content = path.read_bytes()
                if content[:DIGEST_BYTES] == _compute_digest(content[DIGEST_BYTES:]):
                    with suppress(OSError):  # a read-only cache still serves
                        path.touch()
                    return pickle.loads(content[DIGEST_BYTES:])
        return None

    def save_object(self, object_file: ObjectFile) -> None:
        payload = pickle.dumps(object_file)
        try:
            path = get_cache_directory() / self.file_name
            # Unique, since two processes may compile at once. It is pruned if this process is killed.
            temporary_path = path.with_name(f"partial-{secrets.token_hex(8)}")
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_digest(payload) + payload)
            temporary_path.replace(path)
            _prune_expired()
        except CACHE_ERRORS:
            _warn_cache_unwritable()
