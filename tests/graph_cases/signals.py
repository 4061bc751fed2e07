"""Fourier transforms, frames and windows."""

import numpy as np

from tests.graph_cases.case import M, N, case, floats
from trtcore import Dim

LONG = Dim("long", min=2, opt=301, max=3000)
# A transform's error is even across its result, and so is held against the typical element.
EVEN = 1.1e-4


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def numbers(x):
    return x.astype(np.float64) @ [1, 1j]


# One matrix, two stages, three, a convolution, and that for a dynamic length.
for n in (1, 30, 1000, 6000, 263, LONG):
    name = getattr(n, "name", n)
    case(
        f"fft_{name}",
        lambda b, x: [b.fft(x), b.fft(x, inverse=True)],
        lambda x: [pairs(np.fft.fft(numbers(x))), pairs(np.fft.ifft(numbers(x)))],
        floats(N, n, 2),
        tolerance=EVEN,
    )
for n in (400, 1021, LONG):
    name = getattr(n, "name", n)
    case(
        f"real_fft_{name}",
        lambda b, x, z: [b.rfft(x, norm="ortho"), b.irfft(z, lengths=[x.shape[1]])],
        lambda x, z: [
            pairs(np.fft.rfft(x.astype(np.float64), norm="ortho")),
            np.fft.irfft(numbers(z), x.shape[1]).astype(np.float32),
        ],
        floats(N, n),
        floats(N, n, 2),
        tolerance=EVEN,
    )
case(
    "fft_over_axes_in_fp16",
    lambda b, x: [
        b.rfft(x, [2, 0], [9, 4], onesided=False),
        b.irfft(b.rfft(x, [1, 2], inverse=True), [1, 2], x.shape[1:], inverse=False),
    ],
    lambda x: [pairs(np.fft.fftn(x.astype(np.float64), [9, 4], [2, 0])), x],
    floats(N, M, 12, scale=1e5),
    precision="fp16",
    tolerance=EVEN,
)
case(
    "fft_of_halves",
    lambda b, x: b.rfft(b.add(x, 200), norm="forward"),
    lambda x: pairs(np.fft.rfft((x + 200).astype(np.float16).astype(np.float64), norm="forward")),
    floats(N, 512, dtype="float16", scale=30),
)
case("fft_of_no_rows", lambda b, x: b.rfft(x), lambda x: np.zeros((0, 4, 2), np.float32), floats(0, 6))


def added(x, hop):
    total = np.zeros((x.shape[0], (x.shape[1] - 1) * hop + x.shape[2]), x.dtype)
    for index in range(x.shape[1]):
        total[:, index * hop : index * hop + x.shape[2]] += x[:, index]
    return total


case(
    "overlap_add",
    lambda b, x: [b.overlap_add(x, hop) for hop in (1, 3, 7, 9)],
    lambda x: [added(x, hop) for hop in (1, 3, 7, 9)],
    floats(N, M, 7),
)
case(
    "windowed_frames",
    lambda b, x: [b.frames(x, 2, 3), b.multiply(x, b.cosine_window(x.shape[1], [0.54, 0.46], periodic=False))],
    lambda x: [np.lib.stride_tricks.sliding_window_view(x, 2, 1)[:, ::3], x * np.hamming(x.shape[1]).astype(x.dtype)],
    floats(N, M),
)
