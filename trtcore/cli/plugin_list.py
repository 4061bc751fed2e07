"""What each installed plugin offers, or why it is broken."""

from __future__ import annotations

from dataclasses import dataclass

from trtcore.sdk import ConverterRegistry
from trtcore.sdk.plugins import plugins


@dataclass(frozen=True)
class PluginSummary:
    name: str
    distribution: str
    hooks: list[str]
    offers: list[str]
    problem: str | None

    def __str__(self) -> str:
        heading = f"{self.name} ({self.distribution}): {'BROKEN' if self.problem else 'ok'}"
        return "\n  ".join([heading, *([self.problem] if self.problem else self.offers)])


def summarise_plugins() -> list[PluginSummary]:
    found = plugins()
    offers: dict[str, list[str]] = {entry.name: [] for entry in found.entries}
    for plugin, frontend in found.frontends.items():
        offers[plugin].append(f"the {frontend.name} frontend, which takes {frontend.sources}")
        for other, registry in found.ask("trtcore_converters", ConverterRegistry, frontend=frontend.name).items():
            offers[other].append(f"{frontend.name} converters for {', '.join(registry)}")
    for plugin, ops in found.ops.items():
        offers[plugin] += [f"the IR op {op.name}" for op in ops]
    for plugin, passes in found.passes.items():
        offers[plugin] += [f"the pass {getattr(each, '__name__', type(each).__name__)}" for each in passes]
    plain = {"trtcore_tensor_adapter": "a tensor adapter", "trtcore_case_writer": "conformance cases"}
    return [
        PluginSummary(
            entry.name,
            f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value,
            found.hooks_of(entry.name),
            offers[entry.name] + [offer for hook, offer in plain.items() if hook in found.hooks_of(entry.name)],
            found.failures.get(entry.name),
        )
        for entry in found.entries
    ]
