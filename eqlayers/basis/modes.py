"""What torch is doing with the code that is running."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether a compiler, a tracer, `torch.func` or forward mode is at work; they need plain operations."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is true under `torch.compile` as well."""
    return torch.compiler._is_exporting_flag
