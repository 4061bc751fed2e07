"""The only code that builds TensorRT networks."""

from trtcore.lowering import attention, control, elementwise, layers, layout, normalisation, quantisation  # noqa: F401  (they register their lowerings)
from trtcore.lowering.build import build_plan, check_profile
from trtcore.lowering.interruption import Progress
from trtcore.lowering.network import LOWERINGS
from trtcore.options import BuildOptions

__all__ = ["LOWERINGS", "BuildOptions", "Progress", "build_plan", "check_profile"]
