from contextvars import ContextVar

from torch import fx

from trtcore.sdk import ConverterRegistry

converters = ConverterRegistry("torch")
traced_node: ContextVar[fx.Node] = ContextVar("traced_node")  # that which a converter is called for
