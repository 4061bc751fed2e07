"""The blocks that networks are made of. Each keeps its values near 1, and is continuous, so that errors stay small."""

import dataclasses

from tests.differential.attention import Attention
from trtcore.sdk import bounds, resolve

CHANNELS = (8, 16, 24, 32, 32, 48, 64, 64, 96, 128, 160, 256, 384, 512, 1024)
_FLOPS_OF_A_LAYER = 1.2e9


def largest(size):
    return int(bounds(size)[1])


class Blocks:
    def __init__(self, b, draws, flags):
        self.b, self.draws, self.flags = b, draws, flags

    def activation(self, x):
        b, kind = self.b, self.draws.pick("relu", "relu", "gelu_erf", "gelu_tanh", "silu", "hard_swish", "other")
        if kind in ("silu", "hard_swish"):
            return b.multiply(x, b.activation("sigmoid" if kind == "silu" else "hard_sigmoid", x))
        if kind == "other":
            kind = self.draws.pick("tanh", "leaky_relu", "elu", "clip", "clip")
        return b.activation(kind, x, **({"alpha": self.draws.pick(0, 0, -1), "beta": 1.5} if kind == "clip" else {}))

    def affine(self, width):
        return 1 + self.draws.normal(width, scale=0.1), self.draws.normal(width, scale=0.2)

    def width_for(self, x, axis, taps=1, choices=CHANNELS):
        """One that keeps the layer, and the next one, affordable."""
        inputs = resolve(x.shape[axis], {})
        places = largest(x.type.element_count) // inputs
        fitting = [n for n in choices if 2 * places * n * max(inputs, n // 2) * taps <= _FLOPS_OF_A_LAYER]
        return self.draws.choice([n for n in fitting if places * n <= 4e6] or choices[:1])


class ImageBlocks(Blocks):
    """On [batch, channels, height, width]."""

    def any(self, x):
        names = ["layer"] * 3 + ["residual", "residual", "bottleneck", "depthwise", "excite", "pool", "resize"]
        return getattr(self, self.draws.choice([*names, "upsample", "split", "crop", "pyramid", "gate", "attend"]))(x)

    def conv(self, x, outputs=None, window=1, **settings):
        outputs = outputs or self.width_for(x, 1, window**2)
        kernel = self.draws.weights(outputs, x.shape[1] // settings.get("groups", 1), window, window) * 1.25
        settings.setdefault("padding", window // 2 * settings.get("dilations", 1))
        return self.b.conv(x, kernel, self.draws.bias(outputs), **settings)

    def window_for(self, x):
        return 3 if 18 * largest(x.type.element_count) * x.shape[1] <= 2 * _FLOPS_OF_A_LAYER else 1

    def norm(self, x):
        b, draws, channels = self.b, self.draws, x.shape[1]
        kind = draws.pick("none", "batch", "batch", "group", "instance", "layer")
        if kind == "batch":
            return b.batch_norm(
                x, draws.normal(channels, scale=0.2), 1 + draws.normal(channels) ** 2 / 4, *self.affine(channels)
            )
        if kind == "layer" and channels >= 8:
            return b.move_axis(b.layer_norm(b.move_axis(x, 1, 3), *self.affine(channels), epsilon=0.01), 3, 1)
        if kind in ("group", "instance") and bounds(x.shape[2] * x.shape[3])[0] >= 16:
            groups = channels if kind == "instance" else draws.choice([n for n in (1, 4, 8, 32) if channels % n == 0])
            return b.group_norm(x, groups, *self.affine(channels), epsilon=0.01)
        return x

    def stem(self, x):
        window, stride = self.draws.pick((7, 2), (7, 2), (5, 2), (3, 2), (3, 1), (4, 4), (16, 16))
        padding = 0 if window == stride else window // 2
        if bounds(x.shape[2])[0] < window or bounds(x.shape[3])[0] < window:
            window, stride, padding = 3, 2, 1
        outputs = self.draws.pick(16, 24, 32, 64) if largest(x.type.element_count) < 1e6 else 16
        return self.activation(self.norm(self.conv(x, outputs, window, strides=stride, padding=padding)))

    def layer(self, x):
        draws, window = self.draws, self.draws.pick(1, 1, 3, 3, 3, 5)
        outputs = self.width_for(x, 1, window**2)
        groups = draws.choice([n for n in (1, 1, 1, 1, 2, 8) if x.shape[1] % n == 0])
        settings = draws.pick({}, {}, {}, {"strides": 2}, {"dilations": 2}, {"strides": (2, 1)})
        return self.activation(self.norm(self.conv(x, outputs, window, groups=groups, **settings)))

    def residual(self, x):
        y = self.norm(self.conv(x, x.shape[1], self.window_for(x)))
        if self.draws.chance(0.6):
            y = self.norm(self.conv(self.activation(y), x.shape[1], self.window_for(x)))
        return self.activation(self.b.add(*self.draws.pick((x, y), (y, x))))

    def bottleneck(self, x):
        stride, outputs = self.draws.pick(1, 2), self.width_for(x, 1)
        y = self.activation(self.conv(x, max(outputs // 4, 8)))
        y = self.norm(self.conv(self.activation(self.conv(y, y.shape[1], 3, strides=stride)), outputs))
        return self.activation(self.b.add(y, self.conv(x, outputs, strides=stride)))

    def depthwise(self, x):
        y = self.conv(x, x.shape[1], self.draws.pick(3, 5, 7), groups=x.shape[1])
        return self.b.add(x, self.conv(self.activation(self.conv(self.norm(y))), x.shape[1]))

    def excite(self, x):
        squeezed = self.activation(self.conv(self.b.reduce("mean", x, (2, 3), keepdim=True), max(x.shape[1] // 4, 4)))
        return self.b.multiply(
            x,
            self.b.add(
                self.b.activation(self.draws.pick("sigmoid", "hard_sigmoid"), self.conv(squeezed, x.shape[1])), 0.5
            ),
        )

    def gate(self, x):
        y = self.conv(x, window=self.window_for(x))
        return self.b.multiply(y, self.b.activation("sigmoid", self.conv(x, y.shape[1])))

    def pool(self, x):
        if self.draws.chance(0.5):
            return self.b.max_pool(x, 3, strides=self.draws.pick(1, 2), padding=1)
        return self.b.average_pool(
            x, 3, strides=self.draws.pick(1, 2), padding=1, counts_padding=self.draws.chance(0.5)
        )

    def resized(self, x, sizes):
        mode = self.draws.pick("nearest", "linear", "linear", "cubic")
        coordinates = "asymmetric" if mode == "nearest" else self.draws.pick("half_pixel", "align_corners")
        return self.b.resize(x, sizes, mode, coordinates)

    def resize(self, x):
        grows = largest(x.type.element_count) < 3e5 and self.draws.chance(0.7)
        return self.resized(x, [size * 2 if grows else (size + 1) // 2 for size in x.shape[2:]])

    def upsample(self, x):
        if largest(x.type.element_count) > 3e5:
            return self.pool(x)
        window, padding = self.draws.pick((2, 0), (4, 1))
        outputs = self.width_for(x, 1, 16, (3, 4, 16, 32, 64, 128))
        kernel = self.draws.normal(x.shape[1], outputs, window, window, scale=2 / (window * x.shape[1] ** 0.5))
        return self.b.conv_transpose(x, kernel, self.draws.bias(outputs), strides=2, padding=padding)

    def split(self, x):
        b, half = self.b, x.shape[1] // 2
        step = self.draws.pick(1, 1, 2)
        kept, worked = (
            (b.slice(x, 1, i, step=2) for i in (0, 1)) if step == 2 else b.split(x, [x.shape[1] - half, half], 1)
        )
        joined = b.concat([kept, self.activation(self.conv(worked, half, self.window_for(worked)))], 1)
        if x.shape[1] % 2 or self.draws.chance(0.5):
            return joined
        return b.flatten(b.move_axis(b.reshape(joined, (x.shape[0], 2, half, *x.shape[2:])), 1, 2), 1, 2)

    def crop(self, x):
        mode = self.draws.pick("constant", "edge", "reflect" if min(bounds(n)[0] for n in x.shape[2:]) > 2 else "edge")
        return self.b.slice(self.b.pad(x, [(1, 2), (2, 0)], mode), self.draws.pick(2, 3), 1, step=self.draws.pick(1, 2))

    def pyramid(self, x):
        coarse = self.activation(self.conv(x, x.shape[1], self.window_for(x), strides=2))
        coarse = self.resized(coarse, x.shape[2:])
        return self.conv(self.b.concat([x, coarse], 1)) if self.draws.chance(0.5) else self.b.add(x, coarse)

    def attend(self, x):
        if largest(x.shape[2] * x.shape[3]) > 400 or largest(x.shape[0] * x.shape[2] * x.shape[3]) > 2048:
            return self.pool(x)
        tokens = TokenBlocks(self.b, self.draws, self.flags).attend(self.b.move_axis(self.b.flatten(x, 2), 1, 2), False)
        return self.b.reshape(self.b.move_axis(tokens, 1, 2), x.shape)

    def head(self, x):
        pooled = self.b.reduce(self.draws.pick("mean", "mean", "max"), x, (2, 3))
        return self.b.linear(pooled, self.draws.weights(100, x.shape[1]), self.draws.bias(100))


class TokenBlocks(Blocks):
    """On [batch, tokens, width]."""

    def any(self, x):
        return getattr(self, self.draws.pick(*["attend"] * 5, "feed", "feed", "gated", "mix", "project", "cut"))(x)

    def linear(self, x, outputs):
        if self.draws.chance(0.2):
            return self.b.add(
                self.b.matmul(x, self.draws.weights(outputs, x.shape[2]).T), self.draws.normal(outputs, scale=0.3)
            )
        return self.b.linear(x, self.draws.weights(outputs, x.shape[2]), self.draws.bias(outputs))

    def norm(self, x):
        b, (scale, bias) = self.b, self.affine(x.shape[2])
        kind = self.draws.pick("layer", "layer", "rms", "written", "none")
        if kind == "written":
            return b.multiply(
                b.multiply(x, b.rsqrt(b.add(b.reduce("mean", b.power(x, 2), 2, keepdim=True), 0.01))), scale
            )
        if kind == "rms":
            return b.rms_norm(x, scale, epsilon=0.01)
        return x if kind == "none" else b.layer_norm(x, scale, bias, epsilon=0.01)

    def around(self, x, branch):
        if self.draws.chance(0.6):
            return self.b.add(x, branch(self.norm(x)))
        return self.norm(self.b.add(branch(x), x))

    def attend(self, x, may_shorten=True):
        attention = Attention.drawn(self.draws, x.shape[2])
        if may_shorten and attention.queries:
            return self.b.add(
                self.b.slice(x, 1, -attention.queries), attention(self.b, self.draws, self.norm(x), self.flags)
            )
        attention = dataclasses.replace(attention, queries=attention.queries and 1)  # one answer serves all tokens
        return self.around(x, lambda y: attention(self.b, self.draws, y, self.flags))

    def feed(self, x):
        inner = self.width_for(x, 2, choices=(*CHANNELS, 100, 1536, 3072))
        return self.around(x, lambda y: self.linear(self.activation(self.linear(y, inner)), x.shape[2]))

    def gated(self, x):
        b, inner = self.b, self.width_for(x, 2, 2)

        def branch(y):
            is_joined = self.draws.chance(0.5)
            gate, up = (
                b.split(self.linear(y, 2 * inner), [inner] * 2, 2)
                if is_joined
                else (self.linear(y, inner) for _ in "gu")
            )
            return self.linear(b.multiply(self.activation(gate), up), x.shape[2])

        return self.around(x, branch)

    def mix(self, x):
        width, window = x.shape[2], self.draws.pick(3, 5, 15)
        groups = width if window > 3 or largest(x.type.element_count) * width > 3e8 else 1
        kernel = self.draws.weights(width, width // groups, window)
        y = self.b.conv(self.b.move_axis(x, 1, 2), kernel, self.draws.bias(width), padding=window // 2, groups=groups)
        return self.b.add(x, self.activation(self.b.move_axis(y, 1, 2)))

    def project(self, x):
        return self.linear(x, self.width_for(x, 2, choices=CHANNELS[2:]))

    def cut(self, x):
        if self.draws.chance(0.5):
            return self.b.slice(x, 1, step=2)
        return self.b.concat(
            [self.b.broadcast_to(self.draws.normal(1, 1, x.shape[2]), (x.shape[0], 1, x.shape[2])), x], 1
        )

    def head(self, x):
        b, kind = self.b, self.draws.pick(0, -1, "mean")
        row = b.reduce("mean", x, 1) if kind == "mean" else b.select(self.norm(x), 1, kind)
        return b.linear(row, self.draws.weights(100, x.shape[2]), self.draws.bias(100))
