"""Runs a saved program with Paddle Inference, on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def predictor_of(paddle: Any, path: Path) -> Any:
    weights = path.with_suffix(".pdiparams")
    config = paddle.inference.Config(str(path), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    config.disable_mkldnn()  # it fails on programs that interpolate
    config.switch_ir_optim(False)
    return paddle.inference.create_predictor(config)


def predict(predictor: Any, feed: Mapping[str, Any]) -> list[Any]:
    for name, array in feed.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
