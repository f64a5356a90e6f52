"""Replays small steps as CUDA graphs, since to launch their kernels one by one takes longer than to run them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from training.optimizer import MAX_GRADIENT_NORM, Optimizer


class Queue:
    """A CUDA stream with the memory of its graphs. Without a GPU, everything runs at once."""

    def __init__(self, use_graphs: bool) -> None:
        self.stream = torch.cuda.Stream() if use_graphs else None
        self.first_graph: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def select_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()

    def wait_until_idle(self) -> None:
        if self.stream:
            self.stream.synchronize()

    def run_and_capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """Run `step` once, and return what repeats it. It must keep its state in the same tensors."""
        step()
        if not self.stream:
            return step
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self.first_graph.pool() if self.first_graph else None)
        step()
        graph.capture_end()
        self.first_graph = self.first_graph or graph
        return graph.replay


class ReplayableOptimizer(Optimizer):
    """Its learning rate is a tensor, which a graph reads anew in every replay."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network, learning_rate=0.0)
        self.rate = torch.zeros(())
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group.update(lr=self.rate, capturable=self.rate.is_cuda)

    def apply_gradient(self, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        for parameter in self.parameters:
            parameter.grad.nan_to_num_(0, 0, 0)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
