"""Tries a small model of each type, and writes the manual's table: `python -m tests.torch_frontend.zoo [NAME ...]`.

Results are kept in a file, so a run goes on where the last one stopped. Types that are named are tried again.
"""

import argparse
import collections
import importlib.metadata
import json
import multiprocessing
import os
import random
import textwrap
import warnings
from pathlib import Path

import trtcore
from tests.torch_frontend import zoo_models

ROOT = Path(__file__).parents[2]
SECONDS = 240
OUTCOMES = {
    "passed": "Convert whole, build and match",
    "refused": "Refused",
    "wrong": "Wrong",
    "unfinished": "Crashed, or out of time",
    "untraced": "`torch.export` cannot trace them",
    "unmade": "No small configuration and call were found",
}


def outcome_of(name):
    try:
        module, kwargs = zoo_models.small_model(name)
    except Exception as error:
        return "unmade", _summary(error)
    try:
        model = trtcore.compile(module, kwargs=kwargs, options=trtcore.BuildOptions(check=False, cache=False))
        report = trtcore.verify(model, module, kwargs=kwargs, reference=True)
    except trtcore.UnsupportedOpError as error:
        return "refused", "; ".join(f"`{op.name}`: {op.reason}" for op in error.ops)[:300]
    except trtcore.TrtcoreError as error:
        return "untraced" if str(error).startswith("torch.export cannot trace") else "refused", _summary(error)
    return ("passed", "") if report.ok else ("wrong", next(str(each) for each in report.outputs if not each.ok))


def _summary(error):
    return " ".join(str(error).split())[:300]


def _in_a_child(name):
    """A model may hang, or take all memory."""

    def work(sender):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        warnings.simplefilter("ignore")
        try:
            sender.send(outcome_of(name))
        except Exception as error:
            sender.send(("unfinished", f"{type(error).__name__}: {_summary(error)}"))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(sender,))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(SECONDS) else ("unfinished", f"over {SECONDS} s")
    except EOFError:
        return "unfinished", "the process died"
    finally:
        child.kill()
        child.join()


def _versions_for(name):
    """Libraries may need different releases of torch, and so different runs."""
    library, version = name.partition("/")[0], importlib.metadata.version
    return f"{library} {version(library)} with torch {version('torch')}"


def page(records, all_names):
    results = {name: (outcome, why) for name, (outcome, why, _) in records.items()}
    libraries = sorted({name.partition("/")[0] for name in results}, key=lambda each: each != "transformers")
    counts = collections.Counter((name.partition("/")[0], outcome) for name, (outcome, _) in results.items())
    counts.update((name.partition("/")[0], "") for name in all_names if name not in results)
    versions = "; ".join(sorted({each for _, _, each in records.values()}))
    lines = [
        "# Model zoo\n",
        "`python -m tests.torch_frontend.zoo` writes this page. It takes a small configuration of each type, with",
        "seeded weights and static shapes, builds it in float32, and compares the final graph with torch on the",
        f"evaluator, within 1e-3. No engine runs. The libraries were:\n{versions}.\n",
        f"| Types | {' | '.join(libraries)} |",
        f"|---|{'--:|' * len(libraries)}",
    ]
    for outcome, title in (OUTCOMES | {"": "Not tried"}).items():
        lines.append(f"| {title} | {' | '.join(str(counts[each, outcome]) for each in libraries)} |")
    for outcome, title in OUTCOMES.items():
        names = sorted(name for name, (each, _) in results.items() if each == outcome)
        lines += [f"\n## {title}"] if names else []
        if names and outcome in ("refused", "wrong", "unfinished"):
            lines += ["\n| Type | Why |", "|---|---|"]
            lines += [f"| `{name}` | {results[name][1].partition(' at /')[0].replace('|', '/')} |" for name in names]
            continue
        for library in libraries:
            if kinds := [f"`{name.partition('/')[2]}`" for name in names if name.startswith(f"{library}/")]:
                lines.append("\n" + textwrap.fill(f"{library}: {', '.join(kinds)}", 120, break_on_hyphens=False))
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help='as "transformers/bert"')
    parser.add_argument("--results", type=Path, default=ROOT / "build/zoo.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/zoo.md")
    parser.add_argument("--no-run", action="store_true", help="only write the page")
    given = parser.parse_args()
    all_names = zoo_models.names()
    if unknown := set(given.names) - set(all_names):
        parser.error(f"there is no type {min(unknown)}")
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    given.results.parent.mkdir(parents=True, exist_ok=True)
    shuffled = random.Random(0).sample(all_names, len(all_names))  # so that a part of a run is a fair sample
    if not given.no_run:
        outcome_of("transformers/bert")  # children inherit all that it imports
    for name in () if given.no_run else given.names or [each for each in shuffled if each not in results]:
        results[name] = *_in_a_child(name), _versions_for(name)
        print(name, *results[name][:2], flush=True)
        given.results.write_text(json.dumps(results))
    given.page.write_text(page(results, all_names))


if __name__ == "__main__":
    main()
