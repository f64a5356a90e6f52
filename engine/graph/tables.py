"""Builds the scheduler's two tables, and owns and names the arrays that their addresses point to.

Every writable array in a stage's NamedTuple is part of the engine's state, and so is checked for NaN, copied and
pickled. A reset restores the initial values of those whose fields are `Adaptive[...]`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nullsteer.graph.timing import Timing
from nullsteer.kernels.runtime import health
from nullsteer.kernels.runtime.compile import compile_stage
from nullsteer.kernels.runtime.controls import create_controls
from nullsteer.kernels.runtime.parallel import compile_all
from nullsteer.kernels.runtime.schedule import COUNTER_COUNT, Engine, process_audio
from nullsteer.kernels.runtime.state import Int2, PackedState, Real2, aligned_zeros, get_adaptive_fields

SCAN_SECONDS = 1.0  # in which a NaN that has not reached the output is found


class StateArray(NamedTuple):
    array: np.ndarray
    adaptive: bool


def iterate_arrays(name: str, value: Any, adaptive: bool = False) -> Iterator[tuple[str, StateArray]]:
    """Yield the arrays in the state `value`, each with its dotted path from `name`."""
    if isinstance(value, np.ndarray):
        yield name, StateArray(value, adaptive)
    elif hasattr(value, "_asdict"):
        adaptive_fields = get_adaptive_fields(value.__class__)
        for field, content in value._asdict().items():
            yield from iterate_arrays(f"{name}.{field}", content, adaptive or field in adaptive_fields)


class StateTree(dict[str, StateArray]):
    """The arrays of named states, by paths such as `fit_causal_filters.h`. A shared one is under its first name."""

    def __init__(self, states: Mapping[str, Any]) -> None:
        names: dict[tuple[int, int], str] = {}
        for root, state in states.items():
            for name, (array, adaptive) in iterate_arrays(root, state):
                if not array.size or not array.flags.writeable:
                    continue
                first = names.setdefault((array.ctypes.data, array.nbytes), name)
                if first == name or adaptive:
                    self[first] = StateArray(self[first].array if first in self else array, adaptive)

    def take_snapshot(self, adaptive_only: bool = False) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, (array, adaptive) in self.items() if adaptive or not adaptive_only}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        for name, content in snapshot.items():
            self[name].array[...] = content


class StageTable:
    def __init__(self) -> None:
        self.stages: list[tuple[Callable[[Any], None], PackedState]] = []

    def add_stage(self, step: Callable[[Any], None], state: Any) -> None:
        self.stages.append((step, PackedState(state)))

    @property
    def stage_names(self) -> list[str]:
        return [step.__name__ for step, _ in self.stages]

    def compile_rows(self) -> Int2:
        rows = [(compile_stage(step).address, packed.address, 0) for step, packed in self.stages]
        return np.array(rows, np.int64).reshape(-1, 3)


class StageTables:
    def __init__(self, timing: Timing, input_count: int) -> None:
        self.timing = timing
        self.counters, self.controls = aligned_zeros(COUNTER_COUNT, dtype=np.int64), create_controls()
        self.input_buffer = aligned_zeros(input_count, timing.block_size)
        self.audio, self.worker = StageTable(), StageTable()

    @property
    def stages(self) -> list[tuple[Callable[[Any], None], PackedState]]:
        return self.audio.stages + self.worker.stages

    @property
    def state_tree(self) -> StateTree:
        """The arrays of the stages added so far. The name of a repeated step ends in an apostrophe."""
        states: dict[str, Any] = {"counters": self.counters, "controls": self.controls, "input": self.input_buffer}
        for step, packed in self.stages:
            name = step.__name__
            while name in states:
                name += "'"
            # The health check's other arrays hold addresses, which belong to one instance.
            states[name] = packed.state.cursor if step is health.check_health else packed.state
        return StateTree(states)

    def build_engine(self, output: Real2, timed: bool = False, kernels: Iterable[object] = ()) -> PackedState:
        """Compile the stages, and the caller's `kernels` with them. A reset returns to the present state."""
        if health.check_health.__name__ not in self.audio.stage_names:
            self._add_health_check(output)
        compile_all((step for step, _ in self.stages), [process_audio, *kernels])
        engine = Engine(
            counters=self.counters,
            controls=self.controls,
            block_size=self.timing.block_size,
            period=self.timing.period if self.worker.stages else 0,
            deadline=self.timing.deadline,
            audio_table=self.audio.compile_rows(),
            worker_table=self.worker.compile_rows(),
            timed=timed,
            input_columns=np.arange(len(self.input_buffer)),
            input_buffer=self.input_buffer,
            output=output,
        )
        return PackedState(engine, owner=self)

    def _add_health_check(self, output: Real2) -> None:
        checked = [entry for name, entry in self.state_tree.items() if name != "input"]  # a caller's NaN is no fault
        audio_tree = StateTree({str(index): packed.state for index, (_, packed) in enumerate(self.audio.stages)})
        audio_addresses = {array.ctypes.data for array, _ in audio_tree.values()}
        state = health.create_health_state(
            counters=self.counters,
            controls=self.controls,
            deadline=self.timing.deadline,
            output=output,
            arrays=[array for array, _ in checked],
            is_adaptive=[adaptive for _, adaptive in checked],
            is_in_audio_path=[array.ctypes.data in audio_addresses for array, _ in checked],
            scan_block_count=round(SCAN_SECONDS * self.timing.rate / self.timing.block_size),
        )
        self.audio.add_stage(health.check_health, state)
