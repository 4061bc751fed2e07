"""Softmax and the normalisations."""

from __future__ import annotations

from trtcore.sdk import Builder, UnsupportedFormError, Value
from trtcore_paddle.converters.common import channels_first, register

softmax = register("softmax")(Builder.softmax)
log_softmax = register("log_softmax")(Builder.log_softmax)
instance_norm = register("instance_norm")(Builder.instance_norm)


@register("batch_norm batch_norm_ sync_batch_norm_")
def batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Value, ...]:
    if not use_global_stats and (trainable_statistics or not is_test):
        raise UnsupportedFormError("it uses the statistics of each batch; call .eval() on the layer")
    return (
        channels_first(b, x, data_format, lambda x: b.batch_norm(x, mean, variance, scale, bias, epsilon=epsilon)),
        mean,
        variance,
    )


@register("layer_norm")
def layer_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, begin_norm_axis: int
) -> Value:
    scale, bias = (each and b.reshape(each, x.shape[begin_norm_axis:]) for each in (scale, bias))
    return b.layer_norm(x, scale, bias, axis=begin_norm_axis, epsilon=epsilon)


@register("group_norm")
def group_norm(
    b: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, groups: int, data_format: str
) -> Value:
    return channels_first(b, x, data_format, lambda x: b.group_norm(x, groups, scale, bias, epsilon=epsilon))
