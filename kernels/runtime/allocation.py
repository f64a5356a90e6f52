"""Allocates a state's arrays from the shapes that its class declares, so that each shape is written once."""

from functools import cache, partial
from typing import Any, get_type_hints

from nullsteer.kernels.runtime.state import aligned_zeros, get_numba_type


class Shape(Any):
    """The default of a field that `allocate_state` allocates. A dimension is a size, or the name of one."""

    def __init__(self, *dimensions: int | str, fill: float = 0) -> None:
        self.dimensions, self.fill = dimensions, fill


_get_hints: Any = cache(partial(get_type_hints, include_extras=True))


def allocate_state[State](state_class: type[State], **values: Any) -> State:
    """`values` has the fields without a `Shape`, and the named sizes. An array's dtype is that of its annotation."""
    hints = _get_hints(state_class)
    for name, shape in state_class._field_defaults.items():  # type: ignore[attr-defined]
        if name not in values:
            sizes = [values[size] if isinstance(size, str) else size for size in shape.dimensions]
            values[name] = aligned_zeros(*sizes, dtype=get_numba_type(hints[name]).dtype.name)
            values[name][...] = shape.fill
    return state_class(**{name: values[name] for name in hints})
