"""The builder, with every family of methods."""

from trtcore.builder.contraction import Contraction
from trtcore.builder.data_sizes import DataSizes
from trtcore.builder.deformable import Deformable
from trtcore.builder.detection import Detection
from trtcore.builder.kernels import Kernels
from trtcore.builder.matrices import Matrices
from trtcore.builder.plain_integers import takes_numpy_integers
from trtcore.builder.quantised_layers import QuantisedLayers
from trtcore.builder.random import Random
from trtcore.builder.recurrent import Recurrent
from trtcore.builder.sampling import Sampling
from trtcore.builder.scattering import Scattering
from trtcore.builder.signals import Signals
from trtcore.builder.special import Special
from trtcore.builder.windows import Windows


@takes_numpy_integers
class Builder(
    DataSizes,
    Random,
    Detection,
    Deformable,
    Matrices,
    Signals,
    Kernels,
    Contraction,
    QuantisedLayers,
    Recurrent,
    Sampling,
    Scattering,
    Windows,
    Special,
):
    """Makes a Graph. docs/builder.md lists what it offers."""
