"""The `trtcore` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from trtcore.cli.commands import app
from trtcore.errors import TrtcoreError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="trtcore")
    except TrtcoreError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
