"""Muon for the hidden matrices and AdamW for the rest, with a warm-up and a linear decay."""

from collections import defaultdict

import torch
from torch import Tensor, nn

WARM_UP_STEPS = 100
DECAY_FRACTION = 0.8  # of all steps
MAX_GRADIENT_NORM = 10.0


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised by Newton-Schulz iteration (Jordan et al. 2024). Matrices of one shape form a batch."""

    def __init__(self, matrices: list[Tensor]) -> None:
        shapes = defaultdict(list)
        for matrix in matrices:
            shapes[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in shapes.values()], {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            matrices = group["params"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 0.05)
            update, tall = gradient.lerp(momentum, 0.95), gradient.shape[1] > gradient.shape[2]
            update = update.mT if tall else update
            update = update / (update.norm(dim=(1, 2), keepdim=True) + 1e-12)
            for _ in range(5):
                gram = update @ update.mT
                update = torch.baddbmm(
                    update, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            update = (update.mT if tall else update) * (-0.2 * group["lr"] * max(gradient.shape[1:]) ** 0.5)
            torch._foreach_mul_(matrices, 1 - 0.02 * group["lr"])
            torch._foreach_add_(matrices, list(update.contiguous()))


class Optimizer:
    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self.parameters, self.learning_rate = list(network.parameters()), learning_rate
        hidden, others = [], []
        for name, parameter in network.named_parameters():
            is_hidden = parameter.ndim == 2 and any(part in name for part in ("layers", "encoders", "decoders"))
            (hidden if is_hidden else others).append(parameter)
        self.optimizers = Muon(hidden), torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)

    def minimize_loss(self, loss: Tensor, step: int, step_count: int) -> None:
        """One step. A gradient that is not finite counts as zero."""
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        for parameter in self.parameters:
            parameter.grad.nan_to_num_(0, 0, 0)
        schedule = min((step + 1) / WARM_UP_STEPS, 1, (1 - step / step_count) / DECAY_FRACTION + 0.005)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate * schedule
            optimizer.step()
            optimizer.zero_grad()
