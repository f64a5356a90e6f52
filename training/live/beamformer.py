"""The worker in PyTorch: a recursive distortionless beamformer for each slot, and the causal filters fitted to it.

Matrices are (rows, columns, scenes, slots, bins) and vectors (rows, scenes, slots, bins). State changes in place.
"""

import torch
from torch import Tensor
from torch.fft import irfft, rfft
from torch.nn.functional import avg_pool1d

from training.spectra import SAMPLE_RATE, get_power

FRAME_LENGTH = 4096
HOP = 1024
TAIL_LENGTH = 1536
VARIANCE_FLOOR = 2e-3  # of the microphone's power in the same bin and frame
LEVEL_FLOOR = 3e-4  # of the bin's mean power
LEVEL_SECONDS = 1.6
DIAGONAL_LOADING = 1e-5
ACTIVE_FRACTION = 0.05  # of its microphone's energy: a slot then counts as half active
IDLE_RATE = 0.1  # of the interference covariance's update while no other slot is active
PRIOR_WEIGHT = 0.2  # of the filter that passes the reference microphone
FIT_LOADING = 3e-4
FIT_STEP_COUNT = 3


def solve_columns(matrices: Tensor, columns: Tensor) -> Tensor:
    """Gauss-Jordan elimination of positive definite systems with several right-hand sides."""
    augmented = torch.cat([matrices, columns], 1)
    for pivot in range(len(augmented)):
        row = augmented[pivot, 1:] / augmented[pivot, :1].real
        augmented = augmented[:, 1:] - augmented[:, :1] * row
        augmented[pivot] = row
    return augmented


def smooth_bins(values: Tensor, width: int) -> Tensor:
    if values.is_complex():
        return torch.complex(smooth_bins(values.real, width), smooth_bins(values.imag, width))
    rows = values.reshape(-1, 1, values.shape[-1])
    return avg_pool1d(rows, width, 1, width // 2, count_include_pad=False).view(values.shape)


def get_trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=0, dim2=1).real.sum(-1)


def compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
    return (first.conj() * second).real.sum((0, 3), keepdim=True)


class Beamformer:
    def __init__(self, mic_count: int, reference_mics: Tensor, time_constants_seconds: Tensor, lookaheads: Tensor):
        """`time_constants_seconds` and `lookaheads`, in samples, have a value for each scene."""
        shape = len(lookaheads), len(reference_mics), FRAME_LENGTH // 2 + 1
        self.reference_mics, self.window = reference_mics, torch.hann_window(FRAME_LENGTH)
        self.rate = 1 - torch.exp(-HOP / SAMPLE_RATE / time_constants_seconds[:, None, None])
        taps = torch.arange(FRAME_LENGTH)
        self.support = ((taps < TAIL_LENGTH) | (taps >= FRAME_LENGTH - lookaheads[:, None, None])).float()
        self.identity = torch.eye(mic_count)[:, :, None, None, None]
        self.selection = self.identity[:, reference_mics, 0].transpose(1, 2)
        self.covariance = torch.zeros(mic_count, mic_count, *shape, dtype=torch.complex64)
        self.steering = torch.zeros(mic_count, *shape, dtype=torch.complex64)
        self.input_covariance = torch.zeros_like(self.covariance[:, :, :, :1])
        self.filters = self.steering + self.selection

    def apply_filters(self, samples: Tensor) -> Tensor:
        """The circular convolution of (scenes, mics, FRAME_LENGTH), as (scenes, slots, FRAME_LENGTH)."""
        return irfft((self.filters * rfft(samples).transpose(0, 1)[:, :, None]).sum(0))

    def accumulate_frame(self, mixture: Tensor, estimates: Tensor) -> None:
        x, estimate = rfft(mixture * self.window), rfft(estimates * self.window)
        microphone, x = x.index_select(1, self.reference_mics), x.transpose(0, 1)[:, :, None].contiguous()
        products = x[:, None].conj() * x
        self.input_covariance.add_((products - self.input_covariance) * (HOP / SAMPLE_RATE / LEVEL_SECONDS))
        power, rest_power = get_power(estimate), get_power(microphone - estimate)
        floor = (
            LEVEL_FLOOR * (get_trace(self.input_covariance) / len(x)) + VARIANCE_FLOOR * get_power(microphone) + 1e-12
        )
        energy = power.sum(-1, keepdim=True)
        activity = energy / (energy + ACTIVE_FRACTION * rest_power.sum(-1, keepdim=True) + 1e-12)
        interference = (activity.sum(1, keepdim=True) - activity + IDLE_RATE).clamp(max=1)
        self.covariance.mul_(1 - self.rate * interference).add_(
            products * (interference / smooth_bins(power + floor, 3))
        )
        target = estimate * (activity / smooth_bins(rest_power + floor, 3))
        self.steering.mul_(1 - self.rate * activity).add_(x.conj() * target)

    def update_filters(self) -> None:
        loading = DIAGONAL_LOADING * get_trace(self.covariance) / len(self.covariance) + 1e-6
        rows = solve_columns(self.covariance + loading * self.identity, self.steering[:, None])[:, 0]
        response = (self.steering * self.selection).sum(0).conj()
        rows = rows * (response / ((rows * self.steering.conj()).sum(0).real.abs() + 1e-9))
        fraction = PRIOR_WEIGHT / (response.abs() + PRIOR_WEIGHT)
        self._fit_causal_filters(rows + fraction * (self.selection - rows))

    def _fit_causal_filters(self, rows: Tensor) -> None:
        """kernels/render/causal_fir.py: preconditioned conjugate gradients, from the filters in use."""
        trace = get_trace(self.input_covariance)
        mean = trace.mean(-1, keepdim=True) + 1e-12
        level = smooth_bins(trace / mean, 31)
        metric = self.input_covariance / (mean * (level + FIT_LOADING).sqrt())
        metric = metric + self.identity * (
            FIT_LOADING * get_trace(metric) + 1e-2 * (1e-4 / (level + 1e-4)).square() + 1e-9
        )
        preconditioner = solve_columns(smooth_bins(metric, 9), torch.zeros_like(metric) + self.identity)
        residual, direction, previous = (metric * (rows - self.filters)).sum(1), 0, None
        for _ in range(FIT_STEP_COUNT):
            residual = rfft(irfft(residual) * self.support)
            search = rfft(irfft((preconditioner * residual).sum(1)) * self.support)
            progress = compute_inner_product(residual, search) + 1e-20
            direction, previous = search if previous is None else search + progress / previous * direction, progress
            image = (metric * direction).sum(1)
            distance = compute_inner_product(residual, direction) / (compute_inner_product(direction, image) + 1e-20)
            self.filters.add_(distance * direction)
            residual = residual - distance * image
