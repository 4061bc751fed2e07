"""`python missing_uses.py FILE` prints each use in that JSON file that `tensorrt_bindings` does not allow."""

import functools
import json
import re
import sys
from pathlib import Path

import tensorrt_bindings


def overloads(function):
    """The parameters of each, after `self`, as pybind11 writes them into the docstring."""
    function = function.__init__ if isinstance(function, type) else function
    for listed in re.findall(rf"^(?:\d+\. )?{function.__name__}\((self: .*)\) -> ", function.__doc__, re.MULTILINE):
        yield re.split(r", (?=\w+: )", listed)[1:]


def takes(parameters, arguments):
    """An argument's class is known only if it is one of TensorRT's."""
    bases = (getattr(tensorrt_bindings, each).__mro__ if each else () for each in arguments)
    return (
        len(arguments) <= len(parameters)
        and all(" = " in each for each in parameters[len(arguments) :])
        and all(
            not classes or any(cls.__name__ in each for cls in classes)
            for classes, each in zip(bases, parameters, strict=False)
        )
    )


for owner, name, arguments in json.loads(Path(sys.argv[1]).read_text()):
    try:
        found = functools.reduce(getattr, filter(None, [*owner.split("."), name]), tensorrt_bindings)
    except AttributeError:
        print(f"{owner}.{name}")
    else:
        if arguments is not None and not any(takes(each, arguments) for each in overloads(found)):
            print(f"{owner}.{name}({', '.join(arguments)})")
