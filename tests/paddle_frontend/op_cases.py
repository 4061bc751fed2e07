"""Forms that only Paddle has, beyond the conformance cases. Each takes the inputs of `EXAMPLES` that it names."""

import inspect
import math

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import _C_ops as C

from tests.paddle_frontend.records import write_record
from trtcore_paddle.serialising import as_json

N, M, H = ["n", 1, 2, 4], ["m", 3, 5, 7], ["h", 7, 10, 12]
INF = math.inf


def normal(generator, shape):
    return generator.standard_normal(shape)


def between(low, high):
    return lambda generator, shape: generator.uniform(low, high, shape)


def boxes_in(size):
    return lambda generator, shape: np.sort(generator.uniform(-2, size, (*shape[:-1], 2, 2)), -2).reshape(shape)


EXAMPLES = {
    "x": ([N, M], "float32", normal),
    "y": ([N, M], "float32", normal),
    "v": ([M], "float32", normal),
    "unit": ([N, M], "float32", between(-0.9, 0.9)),
    "k": ([N, M], "int64", between(-99, 99)),
    "j": ([N, M], "int32", between(-(2**30), 2**30)),
    "small": ([N, M], "uint8", between(0, 256)),
    "on": ([N, M], "bool", lambda generator, shape: generator.random(shape) > 0.5),
    "at": ([N, 2], "int64", between(0, 3)),
    "cube": ([N, M, 4], "float32", normal),
    "line": ([N, 4, H], "float32", normal),
    "image": ([N, 4, H, 6], "float32", normal),
    "lit": ([N, 2, H, 6], "float32", between(1, 2)),
    "last": ([N, H, 6, 4], "float32", normal),
    "volume": ([N, 2, 4, M, 4], "float32", normal),
    "grid": ([N, 3, M, 2], "float32", between(-1.6, 1.6)),
    "pair": ([2, 3, 8, 6], "float32", between(1, 2)),
    "rois": ([5, 4], "float32", boxes_in(18)),
    "boxes": ([N, 12, 4], "float32", boxes_in(9)),
    "scores": ([N, 3, 12], "float32", between(0, 1)),
    "lengths": ([N], "int32", between(1, 4)),
}


def const(*shape, seed=0):
    spread = np.prod(shape[1:]) ** -0.5
    return paddle.assign((np.random.default_rng(seed).standard_normal(shape) * spread).astype("float32"))


def ints(*values, dtype="int64"):
    return paddle.assign(np.array(values, dtype))


def fresh(x):
    return paddle.flip(x, 1)


def written(x, cube):
    x, cube = fresh(x), fresh(cube)
    x[:, 1::2] = 3.0
    cube[:, -1, 1:3] = cube[:, 0, :2] * 2
    cube[..., None, 0] = x[..., None]
    return (
        x,
        cube,
        paddle.static.setitem(x, (slice(None), slice(None, None, -2)), -1.0),
        paddle.static.setitem(cube, 0, cube[-1, 1]),
        C.set_value(x, [0], [3], [2], [1], [], [], [2], [5.0, 6.0]),
        C.set_value_with_tensor(cube, x[:, :1], [1], [2], [1], [1], [1], []),
    )


def counted_loop(x):
    def body(i, total):
        return i + 2, total * 0.5 + x[:, i]

    return paddle.static.nn.while_loop(
        lambda i, total: i < paddle.shape(x)[1], body, [paddle.zeros([], "int64"), x[:, 0]]
    )


def data_loop(x):
    def body(value, count):
        return paddle.static.nn.cond(count % 2 == 0, lambda: value * 2, lambda: value + 1), count + 1

    return paddle.static.nn.while_loop(
        lambda value, count: value.sum() < 200, body, [x.abs(), paddle.zeros([], "int64")]
    )


def rnn(mode, gates, cube, lengths=None, layers=1, directions=1):
    widths = [4 if cell < directions else 3 * directions for cell in range(layers * directions)]
    matrices = [
        const(3 * gates, width, seed=cell + 9 * side)
        for cell, own in enumerate(widths)
        for side, width in enumerate((own, 3))
    ]
    biases = [const(3 * gates, seed=seed) for seed in range(len(matrices))]
    states = [cube[:, seed, :3].tile([len(widths), 1, 1]) for seed in range(2 if mode == "LSTM" else 1)]
    settings = 0.0, directions == 2, 4, 3, layers, mode, 0, True
    output, _, finals = C.rnn(
        cube.transpose([1, 0, 2]), states, matrices + biases, lengths, paddle.zeros([1], "uint8"), *settings
    )
    return output, *finals


def proposals(image, pixel_offset, min_size):
    anchors = paddle.assign(boxes_in(30)(np.random.default_rng(0), (7, 6, 1, 4)).astype("float32"))
    sizes, image = paddle.full_like(image[:, :2, 0, 0], 28), image[:, :, :7]
    return C.generate_proposals(
        image[:, :1], image * 0.3, sizes, anchors, paddle.ones_like(anchors), 30, 9, 0.4, min_size, 1.0, pixel_offset
    )


COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
PADDINGS = (0, [1, 0], [1, 2, 0, 1], "SAME", "VALID")
MODES = [{"align_corners": True}, {"align_mode": 0}, {"align_mode": 1}]


def spectra(image):
    z = paddle.fft.rfft2(image, norm="ortho")
    turned = paddle.fft.ifft(paddle.as_complex(image[..., :2]) * paddle.complex(image[..., 2], image[..., 3]))
    return z.real(), z.conj().imag(), paddle.fft.irfft2(z * z), paddle.as_real(turned), turned.angle()


def short_times(last):
    rows = last[:, :6].reshape([-1, 144])
    frames = paddle.signal.frame(rows, 10, 4)
    return frames, paddle.signal.overlap_add(frames, 3), C.stft(rows, const(16), 16, 5, True, True).abs()


OP_CASES = {
    "spectra": spectra,
    "short_times": short_times,
    "rounding": lambda k, x: (paddle.round(k.astype("float32") / 2), paddle.round(x, 1)),
    "arithmetic": lambda x, y, v: (
        x + v,
        x - y,
        x * y,
        x / y,
        x**2,
        C.pow(x, 3.0),
        x.abs() ** y,
        paddle.maximum(x, v),
        paddle.minimum(x, y),
        paddle.add_n([x, y, x]),
        x.clip(-0.5, 1),
        x.clip(min=0.1),
    ),
    "division_signs": lambda x, y, k: (x // y, x % y, k // -7, k % -7, k / 4, k**2, k.clip(-3, 9)),
    "scale": lambda x, k: (
        paddle.scale(x, 2, 1, False),
        paddle.scale(x, x.sum(), -1),
        paddle.scale(k, 0.5, 1.5),
        paddle.scale(k, 3, 2, False),
        C.increment(x.sum(), 2.0),
    ),
    "logic": lambda on, x: (
        [getattr(paddle, f"logical_{kind}")(a, fresh(a)) for kind in ("and", "or", "xor") for a in (on, x.round())]
        + [paddle.logical_not(on)]
    ),
    "bitwise": lambda on, k, j, small: [
        f(a, a[:, :1])
        for f in (paddle.bitwise_and, paddle.bitwise_or, paddle.bitwise_xor, lambda a, _: ~a)
        for a in (on, k, j, small)
    ],
    "in_place": lambda x, y: (
        [getattr(C, f"{name}_")(fresh(x), y) for name in ("add", "subtract", "multiply", "remainder")]
        + [
            C.sqrt_(C.abs_(fresh(x))),
            C.relu_(fresh(x)),
            C.elu_(fresh(x), 0.5),
            C.leaky_relu_(fresh(x), 0.2),
            C.scale_(fresh(x), 2.0, 1.0, True),
            C.cast_(fresh(x), paddle.pir.core.DataType.INT32),
            C.share_data(fresh(y)),
            C.share_data_(fresh(x)),
        ]
    ),
    "in_place_logic": lambda on: (
        [
            getattr(C, f"{name}_")(fresh(on), on)
            for name in ("logical_and", "logical_or", "logical_xor", *COMPARISONS.split())
        ]
        + [C.logical_not_(fresh(on))]
    ),
    "in_place_layout": lambda cube: (
        C.reshape_(fresh(cube), [0, -1]),
        C.flatten_(fresh(cube), 0, 1),
        C.squeeze_(C.unsqueeze_(fresh(cube), [0, 2]), [0]),
    ),
    "activation_settings": lambda x: (
        F.swish(x),
        F.log_sigmoid(x),
        F.tanhshrink(x),
        F.selu(x, 1.2, 1.5),
        F.hardsigmoid(x, 0.2, 0.4),
        F.hardtanh(x, -0.2, 0.7),
        F.softplus(x, 2, 1),
        paddle.stanh(x, 0.5, 2),
        F.thresholded_relu(x, 0.3, 2.0),
    ),
    "per_channel": lambda image, last: (
        F.prelu(image, const(4)),
        F.prelu(last, const(4), "NHWC"),
        F.prelu(image, const(1)),
        C.affine_channel(image, const(4), const(4, seed=1), "NCHW"),
        C.affine_channel(last, const(4), const(4, seed=1), "NHWC"),
    ),
    "dropout": lambda x: [
        C.dropout(x, None, 0.3, True, mode, 0, False) for mode in ("downgrade_in_infer", "upscale_in_train")
    ],
    "creation": lambda x: (
        paddle.full([2, 50], 1.5),
        paddle.full_like(x, 2, "int32"),
        paddle.full([paddle.shape(x)[1], 2], -INF),
        paddle.arange(1, paddle.shape(x)[1], 2),
        paddle.arange(0, 1, 0.25, "float32"),
        paddle.linspace(-1, 2, 5),
        paddle.numel(x),
        C.shape(x),
        paddle.assign(x),
        C.assign_value([2], paddle.pir.core.DataType.FLOAT32, [1.0, 2.0], paddle.CPUPlace()),
        C.full_batch_size_like(x, [3, 1], paddle.pir.core.DataType.FLOAT32, 2.0, 0, 1, paddle.CPUPlace()),
    ),
    "quantise": lambda k: [
        C.quantize_linear(
            k.astype("float32") * 0.75,
            ints(63.5, dtype="float32"),
            *[paddle.zeros([1])] * 3,
            -1,
            8,
            -128,
            127,
            rounding,
            True,
            observes,
        )[0]
        for rounding, observes in ((1, False), (0, True))
    ],
    "reshapes": lambda cube: (
        cube.reshape([0, -1]),
        cube.reshape([0, paddle.shape(cube)[1] * 2, 2]),
        cube.flatten(1, 2),
        cube.flatten(),
        cube.flatten(-2, -2),
        cube.sum().flatten(),
        cube.unsqueeze([0, 0, -1]),
        cube[..., :1].squeeze([1, 2]),
        cube.transpose([2, 0, 1]),
        cube.flip([0, 1, -1]),
    ),
    "joins": lambda x, cube, v: (
        paddle.concat([x, x * 2], -1),
        paddle.stack([x, -x], 1),
        *cube.split([1, -1], 1),
        *cube.split(2, -1),
        *cube.unbind(2),
        x.tile([2, 1, 2]),
        v.expand([2, -1]),
        v.expand_as(x),
        x.repeat_interleave(2, 1),
        *paddle.meshgrid(v, x[:, 0]),
        cube.roll([1, -5], [1, 2]),
        x.roll(3),
    ),
    "triangles": lambda x, v: (
        x.triu(1),
        x.tril(),
        paddle.diag(v, 1, 2.0),
        paddle.diag(v, -2),
        paddle.diag(x, 1),
        paddle.diag(x.T, -1),
    ),
    "pads": lambda image, last: (
        [F.pad(image, [2, 0, 1, 3], mode, 1.5) for mode in ("constant", "reflect", "replicate", "circular")]
        + [F.pad(last, [1, 2, 0, 1], "reflect", data_format="NHWC"), F.pad(image, [0, 1, 1, 0, 0, 0, 2, 2], value=3)]
    ),
    "shuffles": lambda image, last: (
        C.shuffle_channel(image, 2),
        F.pixel_shuffle(image, 2),
        F.pixel_shuffle(last, 2, "NHWC"),
        F.temporal_shift(image.tile([3, 1, 1, 1]), 3),
    ),
    "slices": lambda cube, at: (
        cube[:, 1:],
        cube[-1],
        cube[:, -2:, 1],
        cube[:, ::2, ::-1],
        cube[:, -1:0:-2],
        cube[:, : paddle.shape(cube)[0]],
        cube[:, at[0, 0], 1:3],
    ),
    "writes": written,
    "gathers": lambda x, cube, at: (
        cube.gather(ints(-1, 0, 2), 1),
        x.index_select(at[0], 1),
        paddle.gather_nd(cube.transpose([1, 2, 0]), at),
        x.take_along_axis(at, 1),
        x.index_sample(at),
        F.embedding(at, const(3, 4), 1),
        F.embedding(at, const(3, 4)),
        F.one_hot(at, 4),
    ),
    "scatters": lambda x, y, on: (
        paddle.scatter(x.T, ints(2, 0, 2), y.T[:3]),
        paddle.scatter(x.T, ints(2, 0, 2), y.T[:3], False),
        paddle.index_put(x, [ints(0, 0), ints(2, -2)], const(2)),
        paddle.index_put_(fresh(x), [on], const(1)),
        paddle.index_put(x, [ints(0, 0), ints(2, 2)], const(2), True),
        x.put_along_axis(on.astype("int64"), y, 1, "mul", broadcast=False),
        x.masked_fill(on, 2.0),
    ),
    "reductions": lambda cube, j, on: (
        cube.sum(),
        cube.mean([0, -1], keepdim=True),
        cube.max(1),
        cube.min(),
        cube.prod(-1),
        j.sum(1),
        on.sum(0),
        on.any(1),
        on.all(),
        cube.argmax(1),
        cube.argmin(keepdim=True),
        cube.argmax(-1, dtype="int32"),
    ),
    "orders": lambda x: (
        x.cumsum(1),
        x.cumsum(),
        C.cumsum(x, 1, False, True, True),
        *x.topk(2),
        *x.topk(1, 0, False),
        x.argsort(1, True),
        x.round().argsort(1, True, True),
    ),
    "p_norm": lambda cube: [
        C.p_norm(cube, order, axis, 1e-2, keep, flat)
        for order in (0, 0.5, 1, 2, 3, -1, INF, -INF)
        for axis, keep, flat in ((1, False, False), (-1, True, True))
    ],
    "matmul": lambda cube, x, v: (
        paddle.matmul(cube, cube, True),
        paddle.matmul(cube, cube, False, True),
        paddle.matmul(cube[:, None], const(2, 3, 4).transpose([0, 2, 1])),
        paddle.matmul(const(4, 2), cube, True, True),
        paddle.matmul(v, cube, True),
        paddle.matmul(x, v, False, True),
        paddle.matmul(v, v),
        paddle.bmm(x[:, None], cube),
        F.linear(cube, const(4, 3), const(3)),
    ),
    "einsum": lambda cube, x: (
        paddle.einsum("bij,bik->bkj", cube, cube),
        paddle.einsum("...j,kj", cube, const(3, 4)),
        paddle.einsum("bi,bij,jk->k", x, cube, const(4, 2)),
        paddle.einsum("bii->bi", cube[:, :3, :3]),
        paddle.einsum("bij->jb", cube),
    ),
    "norms": lambda image, last: (
        F.softmax(image, 2),
        F.log_softmax(image),
        F.layer_norm(image[:, :, :2], [2, 6], const(12), const(12, seed=1)),
        F.group_norm(image, 2, 1e-3, const(4)),
        F.group_norm(last, 2, data_format="NHWC"),
        F.instance_norm(image, weight=const(4), bias=const(4)),
    ),
    "batch_norm": lambda image, last: [
        f(x, const(4), const(4).abs(), const(4, seed=1), const(4, seed=2), True, 0.9, 1e-3, layout, False, False)[0]
        for f, x, layout in ((C.batch_norm, image, "NCHW"), (C.batch_norm_, last, "NHWC"))
    ],
    "conv": lambda image: [F.conv2d(image, const(2, 2, 3, 2), None, 2, padding, [1, 2], 2) for padding in PADDINGS],
    "conv_kinds": lambda image, last, line, volume: (
        F.conv2d(last, const(3, 4, 3, 2), const(3), [2, 1], "SAME", data_format="NHWC"),
        C.depthwise_conv2d(image, const(4, 1, 3, 3), [1, 1], [1, 1], "EXPLICIT", 4, [1, 1], "NCHW"),
        F.conv1d(line, const(2, 4, 3), const(2)),
        F.conv3d(volume, const(3, 2, 2, 2, 2), padding=1),
    ),
    "conv_transpose": lambda image, volume: (
        F.conv2d_transpose(image, const(4, 2, 3, 3), const(2), 2, 1, 1),
        F.conv2d_transpose(image, const(4, 1, 3, 2), stride=2, padding="SAME", groups=4),
        F.conv2d_transpose(image[:, :, :3], const(4, 2, 3, 3), stride=2, output_size=[8, 13]),
        F.conv3d_transpose(volume, const(2, 1, 2, 2, 2), stride=2),
    ),
    "max_pool": lambda image, last: (
        [F.max_pool2d(image, 3, 2, padding) for padding in PADDINGS]
        + [
            F.max_pool2d(last, 2, data_format="NHWC"),
            F.max_pool2d(image, 3, 2, ceil_mode=True),
            F.max_pool2d(image, 2, return_mask=True)[0],
        ]
    ),
    "avg_pool": lambda image: [
        F.avg_pool2d(image, 3, 2, padding, exclusive=exclusive)
        for padding in PADDINGS[1:4]
        for exclusive in (True, False)
    ],
    "pool_edges": lambda image: (
        F.max_pool2d(image, 2, 2, 1, ceil_mode=True),
        F.avg_pool2d(image, 2, 2, 1, True),
        F.avg_pool2d(image, 3, 2, 1, True, False),
        F.max_pool2d(image, [2, 7], [2, 7]),
        F.avg_pool2d(image, [2, 7], [2, 7]),
    ),
    "pool_kinds": lambda image, volume: (
        F.adaptive_avg_pool2d(image, [4, 8]),
        F.adaptive_avg_pool2d(image, 1),
        F.adaptive_max_pool2d(image, [3, 4]),
        C.pool2d(image, [2, 2], [1, 1], [1, 1], False, True, "NCHW", "max", True, False, "EXPLICIT"),
        F.max_pool3d(volume, 2),
        F.avg_pool3d(volume, 2, 1, 1),
    ),
    "bilinear": lambda lit: [
        F.interpolate(lit, mode="bilinear", **size, **mode)
        for mode in MODES
        for size in ({"size": [5, 9]}, {"scale_factor": 1.5}, {"size": [1, 4]})
    ],
    "interpolations": lambda lit, last: (
        F.interpolate(paddle.tile(lit[:, :1, :2, :1], [1, 1, 45, 10]), scale_factor=0.7),
        F.interpolate(lit, scale_factor=2),
        F.interpolate(lit, [9, 4]),
        F.interpolate(last, paddle.shape(last)[1:3] * 2, data_format="NHWC"),
        C.nearest_interp(lit, None, None, None, "NCHW", -1, 5, 8, [], "nearest", True, 1),
        F.interpolate(lit, [9, 4], mode="bicubic"),
        F.interpolate(lit[:, 0], [9], mode="linear", data_format="NCW"),
        F.interpolate(lit[:, None], [3, 5, 4], mode="trilinear", data_format="NCDHW"),
    ),
    "grid_sample": lambda lit, grid: [
        F.grid_sample(lit, grid, mode, padding, corners)
        for mode, corners in (("bilinear", True), ("bilinear", False), ("nearest", False))
        for padding in ("zeros", "border", "reflection")
    ],
    "roi_align": lambda pair, rois: [
        C.roi_align(pair, rois, ints(2, 3, dtype="int32"), 2, 3, 0.5, samples, aligned)
        for samples, aligned in ((2, False), (-1, True))
    ],
    "counted_loop": counted_loop,
    "data_loop": data_loop,
    "lstm": lambda cube: rnn("LSTM", 4, cube, layers=2, directions=2),
    "gru_with_lengths": lambda cube, lengths: rnn("GRU", 3, cube, lengths, directions=2),
    "plain_rnn": lambda cube: (*rnn("RNN_TANH", 1, cube), *rnn("RNN_RELU", 1, cube)),
}
# The sizes of these results depend on the data.
OP_CASES |= {
    "nonzero": lambda x, on: (
        paddle.nonzero(on),
        paddle.masked_select(x, on) * 2,
        paddle.gather_nd(x, paddle.nonzero(x > 0)),
    ),
    "nms": lambda boxes, scores: [
        each
        for keep, normalized in ((7, True), (-1, False))
        for each in C.multiclass_nms3(boxes, scores, None, 0.2, 9, keep, 0.3, normalized, 1.0, 0)
    ],
    "proposals": lambda image: (
        *proposals(image, True, 2.0),
        *proposals(image, False, 0.0),
        *proposals(image, False, 99.0),
    ),
    "fpn": lambda rois: paddle.utils.flatten(
        C.distribute_fpn_proposals(rois, ints(2, 3, dtype="int32"), 2, 4, 3, 4, True)
    ),
}


def record_op_case(name, is_dynamic, folder):
    function = OP_CASES[name]
    specs = {name: EXAMPLES[name] for name in inspect.signature(function).parameters}

    def shape_at(shape, point):
        return [size[point] if isinstance(size, list) else size for size in shape]

    shapes = [shape if is_dynamic else shape_at(shape, 2) for shape, _, _ in specs.values()]
    generator, calls = np.random.default_rng(0), []
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        declared = [[-1 if isinstance(size, list) else size for size in shape] for shape in shapes]
        outputs = list(
            function(
                *(paddle.static.data(name, shape, specs[name][1]) for name, shape in zip(specs, declared, strict=True))
            )
        )
        executor = paddle.static.Executor(paddle.CPUPlace())
        saved = program.clone(mapping := paddle.pir.IrMapping())
        for point in (1, 2, 3) if is_dynamic else (2,):
            feed = {
                name: make(generator, shape_at(shape, point)).astype(dtype)
                for name, (shape, dtype, make) in specs.items()
            }
            results = executor.run(program, feed=dict(feed), fetch_list=outputs, return_numpy=False)
            calls.append((list(feed.values()), list(map(np.array, results))))
        with paddle.static.program_guard(saved):
            for column, output in enumerate(outputs):
                paddle._pir_ops.fetch(mapping.look_up(output), f"y{column}", column)
    (folder / "inference.json").write_bytes(as_json(saved))
    write_record(folder, shapes, calls)
