"""The GPU architectures that a plan is built for. Each is a compute capability as one number: 86 for 8.6."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trtcore.errors import ConversionError
from trtcore.target.capability_table import capabilities
from trtcore.target.library import load_tensorrt, tensorrt_release

TURING, AMPERE, ADA, HOPPER = 75, 80, 89, 90
_NAME = re.compile(r"(?:sm_?)?([0-9]{2,3})|([0-9]{1,2})\.([0-9])", re.IGNORECASE)


def architecture_named(name: object) -> int:
    if (found := _NAME.fullmatch(name) if isinstance(name, str) else None) is None:
        raise ConversionError(
            f'BuildOptions.gpus names compute capabilities, as "sm86" or "8.6", and cannot have {name!r}. A T4 or an '
            "RTX 20 is sm75, an A100 sm80, an A10 or an RTX 30 sm86, an L4 or an RTX 40 sm89, and an RTX 50 sm120"
        )
    return int("".join(filter(None, found.groups())))


def architectures_for(gpus: Sequence[str], at_hand: int | None) -> tuple[int, ...]:
    """Those to build for, given the names and this machine's GPU. Empty is TensorRT-RTX's default: Ampere and later."""
    named = tuple(sorted(set(map(architecture_named, gpus))))
    if capabilities().timing_cache:
        if at_hand is not None and set(named) - {at_hand}:
            raise ConversionError(
                f"{tensorrt_release()} builds only for the GPU at hand, which is sm{at_hand}; "
                "to build for others, use TensorRT-RTX (TRTCORE_TENSORRT=rtx)"
            )
        return () if at_hand is None else (at_hand,)
    offered = [name.lower() for name in load_tensorrt().ComputeCapability.__members__ if name.startswith("SM")]
    if unknown := [each for each in named if f"sm{each}" not in offered]:
        raise ConversionError(
            f"{tensorrt_release()} builds for {', '.join(offered)}, and not for sm{unknown[0]}; "
            "with no `gpus`, its plan is for sm80 and all later ones"
        )
    return named or ((TURING,) if at_hand == TURING else ())


def listed(architectures: Sequence[int]) -> str:
    return ", ".join(f"sm{each}" for each in architectures) or f"sm{AMPERE} and later"
