"""torch's operators that sum in 16 bits on a CPU, but in 32 on a GPU.

Tests take them for references, and a mean loss in bf16 would be a hundred times further off than its tolerance expects.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

_NARROW = (torch.float16, torch.bfloat16)
_SUMMING = (functional.layer_norm, torch.layer_norm, functional.cross_entropy, functional.nll_loss)


def narrow_sum_of(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> torch.dtype | None:
    """The 16-bit type in which this call, or its gradient, would sum; or None."""
    if func in _SUMMING and args:
        values = args[0]
    elif func is functional.embedding and args[1].requires_grad and kwargs.get("max_norm") is None:
        values = args[1]  # with max_norm, it changes the table in place
    else:
        return None
    is_narrow = values.dtype in _NARROW and not torch.is_autocast_enabled("cpu")  # autocast has chosen already
    return values.dtype if is_narrow else None


def call_widened(func: Callable[..., Any], dtype: torch.dtype, args: Any, kwargs: dict[str, Any]) -> Any:
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype == dtype else tensor

    args, kwargs = tree_map_only(torch.Tensor, widened, (args, kwargs))
    return func(*args, **kwargs).to(dtype)
