"""Build settings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from trtcore.errors import ConversionError
from trtcore.target.architectures import architecture_named

CALIBRATION_METHODS = ("minmax", "percentile", "entropy")
MAX_DATA_SIZE = 1 << 16


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """The rarer settings of `compile`. They are saved with the model; docs/api.md explains each."""

    tf32: bool = True
    float32_sums: bool | None = None
    check: bool = True
    gpus: tuple[str, ...] = ()
    keep_fp32: tuple[str, ...] = ()
    calibration_method: str = "percentile"
    calibration_percentile: float = 99.99
    spare_sensitive: bool = True
    kernels: bool = False
    shared_weights: bool = False
    gpu_weight_bytes: int | None = None
    tune: bool = False
    tune_seconds: float = 120
    max_data_size: int = MAX_DATA_SIZE
    specialise: tuple[dict[str, int], ...] = field(default=(), hash=False)
    hot_shape_bytes: int = 1 << 30
    refittable: bool = False
    cache: bool = True
    optimization_level: int = 3
    workspace_bytes: int | None = None
    cuda_graphs: bool = True
    max_cuda_graphs: int = 16
    max_cuda_graph_bytes: int = 2 << 30

    @property
    def makes_a_chain(self) -> bool:
        """Whether a model may be more than one plain plan."""
        return self.kernels or self.shared_weights

    def __post_init__(self) -> None:
        if not isinstance(self.keep_fp32, tuple | list) or not all(isinstance(pin, str) for pin in self.keep_fp32):
            raise ConversionError(f"BuildOptions.keep_fp32 must be a list of names, not {self.keep_fp32!r}")
        object.__setattr__(self, "keep_fp32", tuple(self.keep_fp32))
        if not isinstance(self.gpus, tuple | list):
            raise ConversionError(f'BuildOptions.gpus must be a list like ["sm75", "sm86"], not {self.gpus!r}')
        object.__setattr__(self, "gpus", tuple(f"sm{architecture_named(name)}" for name in self.gpus))
        if not isinstance(self.float32_sums, bool | None):
            raise ConversionError(f"BuildOptions.float32_sums must be True, False or None, not {self.float32_sums!r}")
        for name in (each.name for each in fields(self) if each.type == "bool"):
            if not isinstance(getattr(self, name), bool):
                raise ConversionError(f"BuildOptions.{name} must be True or False, not {getattr(self, name)!r}")
        if self.kernels and self.refittable:
            raise ConversionError("BuildOptions.refittable is for one plain engine; leave out kernels=True")
        if self.shared_weights and self.refittable:
            raise ConversionError("BuildOptions.refittable is for one plain engine; leave out shared_weights=True")
        if (budget := self.gpu_weight_bytes) is not None and (type(budget) is not int or budget < 0):
            raise ConversionError(f"BuildOptions.gpu_weight_bytes must be None, or 0 or more, not {budget!r}")
        if budget is not None and self.makes_a_chain:
            raise ConversionError(
                "BuildOptions.gpu_weight_bytes is for one plain engine, with no kernels or shared_weights"
            )
        if not isinstance(self.tune_seconds, int | float) or not 0 < self.tune_seconds < math.inf:
            raise ConversionError(f"BuildOptions.tune_seconds must be a positive number, not {self.tune_seconds!r}")
        if not isinstance(self.optimization_level, int) or not 0 <= self.optimization_level <= 5:
            raise ConversionError(f"BuildOptions.optimization_level must be 0 to 5, not {self.optimization_level!r}")
        for name in ("workspace_bytes", "max_data_size", "max_cuda_graphs", "max_cuda_graph_bytes"):
            amount = getattr(self, name)
            if not (isinstance(amount, int) and amount > 0) and (name, amount) != ("workspace_bytes", None):
                raise ConversionError(f"BuildOptions.{name} must be a positive integer, not {amount!r}")
        if not isinstance(self.hot_shape_bytes, int) or self.hot_shape_bytes < 0:
            raise ConversionError(f"BuildOptions.hot_shape_bytes must be 0 or more, not {self.hot_shape_bytes!r}")
        if self.calibration_method not in CALIBRATION_METHODS:
            raise ConversionError(
                f"BuildOptions.calibration_method must be one of {', '.join(CALIBRATION_METHODS)}, "
                f"not {self.calibration_method!r}"
            )
        if not isinstance(share := self.calibration_percentile, int | float) or not 0 < share <= 100:
            raise ConversionError(f"BuildOptions.calibration_percentile must be above 0 and up to 100, not {share!r}")
        if not isinstance(shapes := self.specialise, tuple | list) or not all(isinstance(x, Mapping) for x in shapes):
            raise ConversionError(f'BuildOptions.specialise must be a list like [{{"batch": 1}}], not {shapes!r}')
        object.__setattr__(self, "specialise", tuple(map(dict, shapes)))
