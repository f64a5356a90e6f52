"""The recurrence h ← h + sigmoid(gate)·(candidate − h), over axis 1 of (streams, frames, bands, channels).

The first `forward_count` channels run forwards in time, and the others backwards. On a GPU it is a Triton kernel.
"""

import torch
from torch import Tensor


@torch.compiler.disable
def run_scan(gate: Tensor, candidate: Tensor, forward_count: int) -> Tensor:
    if gate.is_cuda:
        from training.scan_triton import Scan

        return Scan.apply(gate.contiguous(), candidate.contiguous(), forward_count)

    def reverse_backward_channels(values: Tensor) -> Tensor:
        return torch.cat([values[..., :forward_count], values[..., forward_count:].flip(1)], -1)

    state, states = torch.zeros_like(gate[:, 0]), []
    for weight, value in zip(
        *(reverse_backward_channels(x).unbind(1) for x in (gate.sigmoid(), candidate)), strict=True
    ):
        states.append(state := torch.lerp(state, value, weight))
    return reverse_backward_channels(torch.stack(states, 1))
