import numpy as np

from tests.graph_cases.case import M, N, case, floats, weights
from trtcore import ops
from trtcore.sdk import KernelCode, Output

# y[i] += factor * x[i], with a block for each element.
AXPY = KernelCode(
    """
.version 7.0
.target sm_75
.address_size 64
.visible .entry axpy(.param .u64 x, .param .u64 y, .param .f32 factor) {
  .reg .u32 %block; .reg .u64 %offset, %x, %y; .reg .f32 %factor, %term, %sum;
  mov.u32 %block, %ctaid.x;
  mul.wide.u32 %offset, %block, 4;
  ld.param.u64 %x, [x]; add.u64 %x, %x, %offset;
  ld.param.u64 %y, [y]; add.u64 %y, %y, %offset;
  ld.param.f32 %factor, [factor];
  ld.f32 %term, [%x];
  ld.f32 %sum, [%y];
  fma.rn.f32 %sum, %factor, %term, %sum;
  st.f32 [%y], %sum;
  ret;
}
""",
    "axpy",
    "ptx",
)


def axpy(b, x, y, has_meaning=True):
    total = Output(y.type, y)
    launch = AXPY.launch(x, total, 3, grid=x.type.element_count, block=1)
    return b.kernel("axpy", [launch], [total], meaning=(lambda: b.add(b.multiply(x, 3), y)) if has_meaning else None)[0]


case("kernel_with_a_meaning", axpy, lambda x, y: np.float32(3) * x + y, floats(N, M), floats(N, M))

CODES = np.arange(48, dtype=np.uint8).reshape(3, 16) * 5
SCALES, MATRIX = np.float16([[0.5, 2], [-1, 0.25], [4, 1]]), weights(5, 3)
LEVELS = np.stack([CODES % 16, CODES // 16], 2).reshape(3, 32) - 8.0


def with_weights_outside(b, x):
    packed = b.cast(b.emit(ops.PackedWeight("int4", CODES, SCALES)), "float32")
    return b.linear(b.linear(x, packed), b.emit(ops.SharedWeight(MATRIX)))


case(
    "shared_weights",
    with_weights_outside,
    lambda x: np.float32(x @ (LEVELS * SCALES.repeat(16, 1)).T @ MATRIX.T),
    floats(N, 32),
)
