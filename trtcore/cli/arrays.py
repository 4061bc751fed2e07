"""The arrays that commands read, make up and write."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtcore._moved import old_names
from trtcore.errors import FileError, InputError
from trtcore.ir import Array, DType, Interface
from trtcore.storage.atomic import replacing

if not TYPE_CHECKING:
    __getattr__ = old_names(__name__)


def read_inputs(interface: Interface, specs: Sequence[str]) -> list[Array]:
    """Each spec is `NAME=FILE.npy`, an .npz keyed by input name, or an .npy for the next input in order."""
    names = [port.name for port in interface.signature.argument_ports]
    arrays: dict[str, Array] = {}
    for spec in specs:
        name, separator, path = spec.partition("=")
        is_named = bool(separator) and not Path(spec).exists()
        loaded = _load(Path(path if is_named else spec))
        if isinstance(loaded, np.ndarray):
            loaded = {name if is_named else next((each for each in names if each not in arrays), spec): loaded}
        elif is_named:
            raise InputError(f"{path} names its own arrays; give it without {name}=")
        if twice := arrays.keys() & loaded.keys():
            raise InputError(f"the input {min(twice)!r} is given twice")
        arrays |= loaded
    if arrays.keys() != set(names):
        raise InputError(f"the model takes the inputs {names}, but got {list(arrays)}")
    return [arrays[name] for name in names]


def _load(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, each decompressor and the header's parser all have their own
        raise FileError(f"{path} is not a whole .npy or .npz file of numbers; write one with numpy.save") from error


def check_array_file(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".npz", ""):
        raise FileError(f"outputs are written in NumPy's formats, not as {path.suffix}; name an .npz or .npy file")


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """An .npy of the only output, or else an .npz. NumPy's files have no bfloat16, so that becomes float32."""
    arrays = {
        name: each.astype(np.float32) if each.dtype.name == DType.BFLOAT16 else each for name, each in outputs.items()
    }
    is_lone = path.suffix.lower() == ".npy"
    if is_lone and len(arrays) != 1:
        raise FileError(f"an .npy file holds one array, and the model gives {len(arrays)}; name an .npz file")
    with replacing(path) as partial, partial.open("wb") as file:
        if is_lone:
            np.save(file, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez would take an output named "file" for its own
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
