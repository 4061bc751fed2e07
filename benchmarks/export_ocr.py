"""Writes FOLDER/model.onnx, in fp16, from the Paddle program in FOLDER: `python export_ocr.py FOLDER`.

Paddle2ONNX pins an old onnx, so give this an environment of its own, with paddlepaddle, paddle2onnx and
onnxconverter-common.
"""

import sys
from pathlib import Path

import onnx
import paddle2onnx
from onnxconverter_common import float16

if __name__ == "__main__":
    program, path = Path(sys.argv[1], "inference.json"), Path(sys.argv[1], "model.onnx")
    paddle2onnx.export(str(program), str(program.with_suffix(".pdiparams")), str(path), opset_version=17)
    onnx.save(float16.convert_float_to_float16(onnx.load(path), op_block_list=[]), path)
