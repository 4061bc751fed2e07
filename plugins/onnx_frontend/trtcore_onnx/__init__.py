"""The ONNX frontend of trtcore."""
