"""The `trtcore` command."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from trtcore.cli.commands import app
from trtcore.errors import TrtcoreError


def main(arguments: Sequence[str] | None = None) -> None:
    usual, warnings.formatwarning = warnings.formatwarning, lambda message, *place: f"warning: {message}\n"
    try:
        app(arguments, prog_name="trtcore")
    except (TrtcoreError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        warnings.formatwarning = usual
