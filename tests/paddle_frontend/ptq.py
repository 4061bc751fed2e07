"""A model from Paddle's post-training quantisation."""

import numpy as np
import paddle
from paddle import nn
from paddle.quantization import PTQ, QuantConfig
from paddle.quantization.observers import AbsmaxObserver

from tests.paddle_frontend.records import write_record


class Residual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Conv2D(3, 8, 3), nn.Conv2D(8, 8, 3, padding=1), nn.Linear(288, 16)

    def forward(self, x):
        x = nn.functional.relu(self.first(x))
        return self.head(nn.functional.relu(x + self.second(x)).flatten(1))


def record_ptq_model(folder):
    paddle.seed(0)
    layer, ptq = Residual(), PTQ(QuantConfig(activation=AbsmaxObserver(), weight=AbsmaxObserver()))
    layer.eval()
    observed = ptq.quantize(layer)
    observed(paddle.randn([32, 3, 8, 8]))
    quantised, x = ptq.convert(observed), paddle.randn([8, 3, 8, 8])
    expected = quantised(x).numpy()
    step = float(np.max(quantised.head.activation_quanter._quanter._scales.numpy())) / 127
    paddle.jit.save(quantised, str(folder / "inference"), [paddle.static.InputSpec(x.shape, "float32", "x")])
    write_record(folder, [], [([x.numpy()], [expected])], step=step)
