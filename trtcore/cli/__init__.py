"""The `trtcore` command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from trtcore.cli.commands import app
from trtcore.errors import TrtcoreError
from trtcore.lowering.interruption import is_still_building

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    usual, warnings.formatwarning = warnings.formatwarning, lambda message, *place: f"warning: {message}\n"
    try:
        app(arguments, prog_name="trtcore", obj=sys.argv[1:] if arguments is None else arguments)
    except (TrtcoreError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED and is_still_building():
            sys.stdout.flush()
            os._exit(_INTERRUPTED)  # an orderly exit would wait for TensorRT
        raise
    finally:
        warnings.formatwarning = usual
