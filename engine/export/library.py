"""Links a pipeline's compiled stages, an image of its memory and the C shim into libnullsteer.so."""

import logging
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from nullsteer.errors import OutputError, SettingsError, require_extra
from nullsteer.export.image import MemoryImage
from nullsteer.files.atomic import check_output_path, create_files_atomically, translate_write_errors
from nullsteer.files.interrupts import clean_up_after
from nullsteer.graph.pipeline import Pipeline
from nullsteer.kernels.render.readout import read_directions
from nullsteer.kernels.runtime import controls, schedule
from nullsteer.kernels.runtime.cache import get_cache_directory, is_cache_writable
from nullsteer.kernels.runtime.compile import CFunction, compile_stage
from nullsteer.kernels.runtime.state import CACHE_LINE_BYTES
from nullsteer.kernels.runtime.target import TARGET
from nullsteer.live.host import WORKER_PRIORITY
from nullsteer.live.options import LiveOptions
from nullsteer.live.profiling import get_default_rate

SOURCE_DIRECTORY = Path(__file__).parent
LIBRARY_NAME = "libnullsteer.so"
HEADER_NAME = "nullsteer.h"
GLIBC_VERSION = "2.17"  # the oldest that the library runs on
VERSION_SCRIPT = "{ global: nullsteer_*; ladspa_descriptor; local: *; };"
ENTRY_POINTS = {
    "PROCESS_FRAMES": schedule.process_frames,
    "RUN_WORKER_JOB": compile_stage(schedule.run_worker_job),
    "READ_DIRECTIONS": read_directions,
}


def export_library(options: LiveOptions, directory: Path) -> str:
    """Write the library for TARGET and its header into `directory`. Return a description of the library."""
    if sys.platform != "linux":
        raise SettingsError(f"export runs on Linux, and this system is {sys.platform}")
    rate = options.rate or get_default_rate(options.settings)
    if options.settings.output_rate not in (None, rate):
        raise SettingsError(f"output_rate={options.settings.output_rate}: a library does not resample; expected {rate}")
    with require_extra("export", "export"):
        import ziglang  # noqa: F401
    paths = [directory / LIBRARY_NAME, directory / HEADER_NAME]
    input_paths = [Path(options.settings.state)] if options.settings.state else []
    for path in paths:
        check_output_path(path, options.force, input_paths)

    pipeline = _create_pipeline(options, rate)
    stages = [*dict.fromkeys(compile_stage(step) for step, _ in pipeline.tables.stages)]
    image = MemoryImage([pipeline.engine, pipeline.readout, *(packed for _, packed in pipeline.tables.stages)], stages)
    constants = _get_constants(options, pipeline, image)
    build_directory = Path(tempfile.mkdtemp(prefix="nullsteer-"))
    with clean_up_after(lambda: shutil.rmtree(build_directory, ignore_errors=True)):
        with translate_write_errors(build_directory):
            definitions = [f"#define {name} {value}\n" for name, value in constants.items()]
            (build_directory / "engine.h").write_text("".join(definitions))
            (build_directory / "image.h").write_text(image.format_tables())
            _link_library([*stages, *ENTRY_POINTS.values()], build_directory)
        with create_files_atomically(paths, options.force) as temporary_paths, translate_write_errors(directory):
            shutil.copyfile(build_directory / LIBRARY_NAME, temporary_paths[0])
            shutil.copyfile(SOURCE_DIRECTORY / HEADER_NAME, temporary_paths[1])
    return (
        f"{paths[0]}: {TARGET.cpu}, {rate} Hz, {constants['INPUT_COUNT']} in, {options.output_count} out, "
        f"latency {pipeline.latency} frames, {image.byte_count / 1e6:.1f} MB an instance"
    )


def _create_pipeline(options: LiveOptions, rate: int) -> Pipeline:
    pipeline = Pipeline(options.settings, rate, len(options.input_indices))
    pipeline.engine.state.input_columns[:] = options.input_indices
    if options.talker:
        pipeline.tables.controls[controls.SELECTED_TALKER] = options.talker
    pipeline.load_state_file()
    pipeline.clear_voices()  # they identify people, and a library is passed on
    for warning in pipeline.state_file.warnings if pipeline.state_file else []:
        logging.getLogger("nullsteer").warning(warning)
    return pipeline


def _get_constants(options: LiveOptions, pipeline: Pipeline, image: MemoryImage) -> dict[str, Any]:
    """Return the macros of engine.h."""
    settings, tables, input_count = options.settings, pipeline.tables, max(options.input_indices) + 1
    port_names = [f'"Input {k + 1}"' for k in range(input_count)]
    port_names += [f'"Output {k + 1}"' for k in range(options.output_count)]
    return {
        **{name: f'"{function.name}"' for name, function in ENTRY_POINTS.items()},
        **{name: value for name, value in vars(controls).items() if name.isupper()},
        "FAULT": schedule.FAULT,
        "MISSED_DEADLINES": schedule.MISSED_DEADLINES,
        "WORKER_PRIORITY": WORKER_PRIORITY,
        "NEEDS_AVX2": int("+avx2" in TARGET.features),
        "NEEDS_AVX512VNNI": int("+avx512vnni" in TARGET.features),
        "SAMPLE_RATE": pipeline.rate,
        "LATENCY": pipeline.latency,
        "INPUT_COUNT": input_count,
        "OUTPUT_COUNT": options.output_count,
        "TALKER_COUNT": pipeline.channels.talkers,
        "AUDIO_PORT_NAMES": ", ".join(port_names),
        "MIN_TALKER": int(options.output_count < len(pipeline.router.gains)),  # one output cannot give each their own
        "HAS_POSITIONS": int(bool(settings.array or settings.spacing) and settings.tracks_talkers),
        "INITIAL_TALKER": int(tables.controls[controls.SELECTED_TALKER]),
        "INITIAL_AZIMUTH": tables.controls[controls.TARGET_AZIMUTH],
        "LINE_BYTES": CACHE_LINE_BYTES,
        "IMAGE_BYTES": image.byte_count,
        "ENGINE_OFFSET": image.get_offset(pipeline.engine.address),
        "READOUT_OFFSET": image.get_offset(pipeline.readout.address),
        "CONTROLS_OFFSET": image.get_offset(tables.controls.ctypes.data),
        "COUNTERS_OFFSET": image.get_offset(tables.counters.ctypes.data),
        "ACTIVE_OFFSET": image.get_offset(pipeline.active.ctypes.data),
    }


def _link_library(functions: list[CFunction], build_directory: Path) -> None:
    """Link `functions`, and those that they call, with the shim. An undefined symbol is an error."""
    for function in functions:
        object_file = function.get_object(TARGET)
        (build_directory / f"{function.name}.o").write_bytes(object_file.code)
        functions += [f for f in map(pkgutil.resolve_name, object_file.dependencies) if f not in functions]
    (build_directory / "symbols").write_text(VERSION_SCRIPT)
    zig_cache = get_cache_directory().parent / "zig" if is_cache_writable() else build_directory
    command = [sys.executable, "-m", "ziglang", "cc", "-target", f"{TARGET.architecture}-linux-gnu.{GLIBC_VERSION}"]
    command += ["-shared", "-fPIC", "-O2", "-s", "-rtlib=none", "-I.", "-o", LIBRARY_NAME]
    command += [f"-Wl,--version-script=symbols,-soname,{LIBRARY_NAME},-Bsymbolic,-z,defs,-z,now"]
    command += [str(SOURCE_DIRECTORY / name) for name in ("shim.c", "ladspa.c")] + [f"{f.name}.o" for f in functions]
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(zig_cache.absolute()), "ZIG_LOCAL_CACHE_DIR": "zig"}
    result = subprocess.run(command, cwd=build_directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise OutputError(f"Cannot link {LIBRARY_NAME}: {result.stderr.strip()}")
