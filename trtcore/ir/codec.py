"""Graphs and their parts as JSON, with arrays kept aside as bytes. Decoding runs no code named in the data."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.errors import GraphError
from trtcore.ir.checker import check_graph
from trtcore.ir.dims import Dim, SymbolicSize, from_formula
from trtcore.ir.dtypes import Array, DType
from trtcore.ir.fields import check_fields
from trtcore.ir.fixed_arguments import FixedArguments
from trtcore.ir.graph import Graph, Node, Region, Value
from trtcore.ir.guards import Guard
from trtcore.ir.interface import Interface
from trtcore.ir.launches import Argument, Launch, LibraryCall
from trtcore.ir.op import Op, unset_attributes
from trtcore.ir.signature import Port, Signature
from trtcore.ir.trees import Tree
from trtcore.ir.trimming import PaddedSignature, Trimming
from trtcore.ir.types import Location, TensorType

# These names, and the field names of these classes and of every op, are part of the file format.
_RECORDS: dict[str, type] = {
    "argument": Argument,
    "dim": Dim,
    "fixed_arguments": FixedArguments,
    "guard": Guard,
    "interface": Interface,
    "launch": Launch,
    "library_call": LibraryCall,
    "location": Location,
    "padded_signature": PaddedSignature,
    "port": Port,
    "signature": Signature,
    "tensor": TensorType,
    "tree": Tree,
    "trimming": Trimming,
}
_RECORD_NAMES = {cls: name for name, cls in _RECORDS.items()}


@functools.lru_cache(1024)
def _utf8(text: str) -> bytes:
    return text.encode()


class Encoder:
    def __init__(self) -> None:
        self.blobs: list[Array] = []
        self._numbers: dict[Value, int] = {}

    def encode(self, item: Any) -> Any:
        match item:
            case DType():
                return {"dtype": item.value}
            case None | bool() | int() | float() | str():
                return item
            case tuple():
                return [self.encode(each) for each in item]
            case SymbolicSize():
                return {"size": self.encode(item.formula)}
            case np.ndarray():
                self.blobs.append(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
                return {"array": [len(self.blobs) - 1, item.dtype.name, list(item.shape)]}
            case bytes():
                return {"bytes": self.encode(np.frombuffer(item, np.uint8))}
            case Launch(code=str()):  # many launches have one source, and a file holds the same memory once
                code = {"text": self.encode(np.frombuffer(_utf8(item.code), np.uint8))}
                return {"launch": self._fields(item) | {"code": code}}
            case Op():
                return {"op": [item.name, self._fields(item)]}
            case Graph():
                return {"graph": [self._region(item.body), self.encode(item.signature), self.encode(item.guards)]}
        return {_RECORD_NAMES[type(item)]: self._fields(item)}

    def _fields(self, item: Any) -> dict[str, Any]:
        saved = [field.name for field in dataclasses.fields(item) if field.metadata.get("saved", True)]
        omitted = unset_attributes(item)  # so that earlier releases can read it
        return {name: self.encode(getattr(item, name)) for name in saved if name not in omitted}

    def _region(self, region: Region) -> dict[str, Any]:
        parameters = self._define(region.parameters)
        nodes = [
            {
                "op": self.encode(node.op),
                "operands": [self._numbers[value] for value in node.operands],
                "location": self.encode(node.location),
                "regions": [self._region(inner) for inner in node.regions],
                "results": self._define(node.results),
            }
            for node in region.nodes
        ]
        return {"parameters": parameters, "nodes": nodes, "results": [self._numbers[v] for v in region.results]}

    def _define(self, values: Sequence[Value]) -> list[Any]:
        for value in values:
            self._numbers[value] = len(self._numbers)
        return [self.encode(value.type) for value in values]


class Decoder:
    def __init__(self, blobs: Sequence[Array]) -> None:
        self._blobs = blobs
        self._values: list[Value] = []

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple(map(self.decode, data))
        if not isinstance(data, dict):
            return data
        ((tag, content),) = data.items()
        match tag:
            case "dtype":
                return DType(content)
            case "size":
                return from_formula(self.decode(content))
            case "array":
                index, dtype, shape = content
                return self._blobs[index].view(DType(dtype).numpy).reshape(shape)
            case "bytes":
                return self.decode(content).tobytes()
            case "text":
                return sys.intern(self.decode(content).tobytes().decode())
            case "op":
                name, attributes = content
                if name not in Op.declared:
                    raise GraphError(f"the graph uses the op {name!r}, which this release of trtcore does not have")
                return self._instance(Op.declared[name], attributes)
            case "graph":
                graph = Graph(self._region(content[0]), self.decode(content[1]), self.decode(content[2]))
                check_graph(graph)
                return graph
        return self._instance(_RECORDS[tag], content)

    def _instance(self, cls: type, content: dict[str, Any]) -> Any:
        values = {name: self.decode(value) for name, value in content.items()}
        check_fields(cls, values)
        return cls(**values)

    def _region(self, data: dict[str, Any]) -> Region:
        region = Region(self._define(data["parameters"], None))
        for entry in data["nodes"]:
            operands = tuple(self._values[number] for number in entry["operands"])
            regions = tuple(map(self._region, entry["regions"]))
            node = Node(self.decode(entry["op"]), operands, self.decode(entry["location"]), regions)
            check_fields(Node, {"op": node.op, "location": node.location})
            node.results = tuple(self._define(entry["results"], node))
            region.nodes.append(node)
        region.results = [self._values[number] for number in data["results"]]
        return region

    def _define(self, types: list[Any], producer: Node | None) -> list[Value]:
        values = [Value(self.decode(each), producer) for each in types]
        self._values += values
        return values
