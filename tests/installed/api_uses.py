"""What trtcore uses of TensorRT's API. A use is (class or "", name, the classes of a call's arguments or None)."""

import ast

from tests.plugin_support import ROOT

# The runtime needs a GPU, so its uses are read from its source, in which these expressions are TensorRT's objects.
# kernel_cache.py runs only on TensorRT-RTX.
_MODULE, _CONTEXT = {"trt": "", "load_tensorrt()": ""}, "IExecutionContext"
RECEIVERS = {
    "runtime/engine/loaded_plan.py": {"runtime": "Runtime", "self.engine": "ICudaEngine", "config": "IRuntimeConfig"},
    "runtime/executor.py": {"context": _CONTEXT},
    "runtime/timing.py": {"context": _CONTEXT},
    "compiler/refitting.py": {"refitter": "Refitter", "loaded.engine": "ICudaEngine"},
    "target/messages.py": {"severities": "ILogger.Severity"},
}


def uses_in_source():
    for file, receivers in RECEIVERS.items():
        nodes = list(ast.walk(ast.parse((ROOT / "trtcore" / file).read_text())))
        calls = {node.func: ("",) * len(node.args) for node in nodes if isinstance(node, ast.Call)}
        for node in (each for each in nodes if isinstance(each, ast.Attribute)):
            receiver = ast.unparse(node.value)
            owner = (
                receiver.removeprefix("trt.") if receiver.startswith("trt.") else (receivers | _MODULE).get(receiver)
            )
            if owner is not None:
                yield owner, node.attr, calls.get(node)


class Watched:
    """Passes all on to the real object, and notes each use of it and of the objects that come from it."""

    def __init__(self, real, uses, owner="", name=None):
        vars(self).update(_real=real, _uses=uses, _owner=owner, _name=name)

    def __getattr__(self, name):
        owner = self._class_name()
        self._uses.add((owner, name, None))
        found = getattr(self._real, name)
        return Watched(found, self._uses, owner, name) if callable(found) else self._watched(found)

    def __setattr__(self, name, value):
        self._uses.add((self._class_name(), name, None))
        setattr(self._real, name, _real(value))

    def __call__(self, *arguments):
        arguments = list(map(_real, arguments))
        self._uses.add((self._owner, self._name, tuple(map(_tensorrt_class, arguments))))
        return self._watched(self._real(*arguments))

    def __mro_entries__(self, bases):
        return (self._real,)

    def _class_name(self):
        return self._real.__name__ if isinstance(self._real, type) else _tensorrt_class(self._real)

    def _watched(self, item):
        is_plain = _tensorrt_class(item) in ("", "Dims", "Weights", "IHostMemory") or hasattr(item, "__members__")
        return item if is_plain else Watched(item, self._uses)


def _tensorrt_class(item):
    return type(item).__name__ if type(item).__module__.startswith("tensorrt") else ""


def _real(item):
    return list(map(_real, item)) if isinstance(item, list) else item._real if isinstance(item, Watched) else item
