"""Plugins are installed here as a user's would be: a module and its entry points on the path."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_example(code):
    names = {}
    exec(code, names)
    return names


TAPE_PLUGIN = "\n\n".join(examples("docs/frontends.md")[:3])
HOOK = "from trtcore import sdk\n@sdk.hookimpl\n"
