"""A graph that changes its input, which a case cannot say."""

from tests.graph_cases.case import N
from trtcore.sdk import Builder, Signature, Tree


def decoding_step():
    b = Builder()
    inputs = cache, token, position = (
        b.input("a", (N, 2, 5, 8)),
        b.input("b", (N, 2, 1, 8)),
        b.input("c", (1,), "int64"),
    )
    new = b.index_put(cache, [None, None, position], token)
    arguments = Tree("dict", tuple("abc"), (Tree("tensor"),) * 3)
    dtypes = [each.dtype for each in inputs], [cache.dtype] * 2
    return b.finish([b.add(new, 1), new], Signature.of(arguments, "abc", Tree("tensor"), *dtypes, updates=[0]))
