"""scan.py's recurrence and its gradient, as Triton kernels."""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def scan_forward(gate, candidate, output, frame_count, width, channel_count, forward_count, BLOCK: tl.constexpr):
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    valid, backward = column < width, column % channel_count >= forward_count
    index = tl.program_id(0) * frame_count * width + column + tl.where(backward, (frame_count - 1) * width, 0)
    step, state = tl.where(backward, -width, width), tl.zeros([BLOCK], tl.float32)
    for _ in range(frame_count):
        weight = tl.sigmoid(tl.load(gate + index, valid).to(tl.float32))
        state += weight * (tl.load(candidate + index, valid).to(tl.float32) - state)
        tl.store(output + index, state, valid)
        index += step


@triton.jit
def scan_backward(
    gate, candidate, output, output_grad, gate_grad, candidate_grad,
    frame_count, width, channel_count, forward_count, BLOCK: tl.constexpr,
):  # fmt: skip
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    valid, backward = column < width, column % channel_count >= forward_count
    index = tl.program_id(0) * frame_count * width + column + tl.where(backward, 0, (frame_count - 1) * width)
    step, carry = tl.where(backward, width, -width), tl.zeros([BLOCK], tl.float32)
    for _ in range(frame_count):
        weight = tl.sigmoid(tl.load(gate + index, valid).to(tl.float32))
        grad = carry + tl.load(output_grad + index, valid).to(tl.float32)
        change = tl.load(candidate + index, valid).to(tl.float32) - tl.load(output + index, valid)
        tl.store(gate_grad + index, grad * change * weight, valid)
        tl.store(candidate_grad + index, grad * weight, valid)
        carry = grad * (1 - weight)
        index += step


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(context, gate, candidate, forward_count):
        streams, frames, bands, channels = gate.shape
        output = torch.empty(gate.shape, dtype=torch.float32, device=gate.device)
        context.grid = streams, triton.cdiv(bands * channels, BLOCK)
        context.sizes = frames, bands * channels, channels, forward_count
        scan_forward[context.grid](gate, candidate, output, *context.sizes, BLOCK, num_warps=2)
        context.save_for_backward(gate, candidate, output)
        return output.to(gate.dtype)

    @staticmethod
    def backward(context, output_grad):
        gate, candidate, output = context.saved_tensors
        grads = torch.empty_like(gate), torch.empty_like(candidate)
        scan_backward[context.grid](
            gate, candidate, output, output_grad.contiguous(), *grads, *context.sizes, BLOCK, num_warps=2
        )
        return *grads, None
