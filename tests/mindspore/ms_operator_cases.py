"""Calls of MindSpore's operators: at least one for each that has a reference."""

import functools
import inspect

import mindspore as ms
import numpy as np

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def between(low, high, *shape):
    return _random.uniform(low, high, shape).astype(np.float32)


def whole(high, *shape, dtype=np.int32):
    return _random.integers(0, high, shape).astype(dtype)


X, Y, Z = normal(3, 4, 6), normal(3, 4, 6), normal(6)
UNIT, LARGE = between(0.1, 0.9, 3, 4, 6), between(1.1, 4, 3, 4, 6)
# They have zeros and equal values, where gradients and indices are a matter of convention.
TIED, TIED2 = (whole(7, 3, 4, 6).astype(np.float32) - 3 for _ in range(2))
INT, INT2, MASK, MASK2 = whole(9, 4, 6) - 4, whole(3, 4, 6) + 1, X > 0, Y > 0
A, B, SQUARE, ROW = normal(4, 6), normal(6, 5), normal(4, 4) + 4 * np.eye(4, dtype="f"), normal(4)
BATCH, IMAGE, FILTER = normal(3, 6, 5), normal(2, 4, 7, 8), normal(6, 4, 3, 2)
LINE, VOLUME = normal(2, 4, 9), normal(1, 2, 4, 5, 4)
LABELS, PICKS = whole(6, 4), whole(4, 3, 2, 6, dtype=np.int64)
DISTINCT = np.argsort(normal(3, 4, 6), 1)[:, :2].copy()
ROWS, PAIRS = np.array([2, 0], np.int32), np.array([[2, 1], [0, 3]], np.int32)
ONE, HALF = np.array(1, np.float32), normal(1, 4, 32).astype(np.float16)

CASES = []


def case(places, names, *args, **kwargs):
    """For each of the places and names. Not every place need have every name."""
    spelled = {"F": "mint.nn.functional", "T": "Tensor"}
    for place in places.split():
        for name in names.split():
            CASES.append((f"mindspore.{spelled.get(place, place)}.{name}", args, kwargs))


def call(qualified, args, kwargs):
    """A Primitive's constructor gets the keywords."""
    *places, name = qualified.split(".")[1:]
    owner = functools.reduce(getattr, places, ms)
    function = getattr(owner, name, None) or getattr(owner.auto_generate, name)
    if inspect.isclass(function):
        return function(**kwargs)(*args)
    return getattr(args[0], name) if name == "T" else function(*args, **kwargs)


ALL, BOTH = "ops mint T F mint.special", "ops T"

case(
    ALL,
    """abs absolute asinh arcsinh atan arctan ceil cos cosh deg2rad erf erfc exp exp2 expm1 fix
    floor frac isfinite isinf isnan isneginf isposinf neg negative positive rad2deg round sigmoid
    sign sin sinc sinh square tanh trunc nan_to_num Abs Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor
    IsFinite IsInf IsNan Neg Round Sigmoid Sign Sin Sinh Square Tanh __abs__ __neg__ __pos__ exp_
    floor_ sigmoid_ sign_ tanh_ zero_ celu elu elu_ fast_gelu gelu glu hardshrink hardsigmoid
    hardswish hardtanh hardtanh_ leaky_relu logsigmoid mish relu relu_ relu6 selu silu softplus
    softshrink softsign swiglu tanhshrink CeLU Elu FastGeLU GeLU HShrink HSigmoid HSwish Mish ReLU
    ReLU6 SeLU SiLU SoftShrink Softplus Softsign Swiglu clone copy contiguous deepcopy identity
    Identity stop_gradient ones_like zeros_like OnesLike ZerosLike bfloat16 bool double float half
    int long short flatten Flatten ravel T tril triu Tril Triu L2Normalize normalize""",
    X,
)
case(
    ALL,
    """acos arccos asin arcsin atanh arctanh erfinv erfinv_ logit tan byte ACos Asin Tan""",
    UNIT,
)
case(
    ALL,
    """acosh arccosh digamma lgamma inv log log_ log10 log1p log2 reciprocal rsqrt sqrt Log Log1p
    Reciprocal Rsqrt Sqrt""",
    LARGE,
)
case(ALL, "abs relu relu6 hardtanh hardswish hardsigmoid leaky_relu elu selu ReLU6 nonzero", TIED)
case(ALL, "round Round", TIED / 2)
case("mint", "imag real", X + 1j * Y)
case("ops F", "gelu", X, approximate="tanh")
case("ops F", "leaky_relu elu celu hardshrink softshrink", X, 0.3)
case("ops F", "softplus", X, 2, 3)
case("ops F", "threshold Threshold threshold_", X, 0.2, -1.0)
case("ops F", "prelu PReLU", X, ROW)
case(ALL, "logical_not LogicalNot all any ReduceAll ReduceAny", MASK)
case(ALL, "all any", MASK, 1, True)
case(ALL, "invert bitwise_not __invert__", INT)
case("T", "__invert__ sum", MASK)

_SUMS = """add sub subtract mul multiply maximum minimum eq equal ne not_equal ge gt le lt greater
    greater_equal less less_equal Add Sub Mul Maximum Minimum Equal NotEqual Greater GreaterEqual
    Less LessEqual __add__ __sub__ __mul__ __eq__ __ne__ __ge__ __gt__ __le__ __lt__ __radd__
    __rsub__ __rmul__ __iadd__ __isub__ __imul__ add_ sub_ mul_"""
_QUOTIENTS = """div divide true_divide floor_div floor_divide floor_mod fmod remainder Div RealDiv
    FloorDiv FloorMod Mod __truediv__ __floordiv__ __mod__ __itruediv__ __ifloordiv__ __imod__"""
case(ALL, _SUMS, TIED, TIED2)
case(ALL, "add sub mul maximum gt __add__ __rsub__ __mul__ __lt__", X, 0.1)
case("ops mint", "add sub mul div pow", 2.5, LARGE)
case(ALL, _QUOTIENTS + " div_ floor_divide_ remainder_ DivNoNan", X, LARGE)
case(ALL, _QUOTIENTS.replace(" Div RealDiv", ""), INT, INT2)
case(ALL, "__rtruediv__ __rfloordiv__ __rmod__ __rpow__ pow Pow __pow__ float_power", LARGE, 2.5)
case(ALL, "pow Pow xlogy", LARGE, UNIT)
case(ALL, "div", X, LARGE, rounding_mode="trunc")
case("mint T", "add sub", X, Z, alpha=2)
case(ALL, "atan2 arctan2 Atan2 copysign hypot logaddexp logaddexp2 SquaredDifference", X, Y)
case(ALL, "isclose allclose copy_ type_as view_as reshape_as expand_as", X, Y)
case(ALL, "logical_and logical_or logical_xor LogicalAnd LogicalOr __and__ __or__", MASK, MASK2)
case(ALL, "bitwise_and bitwise_or bitwise_xor BitwiseAnd BitwiseOr __xor__ gcd", INT, INT2)
case(ALL, "clamp clip clamp_ clip_by_value", TIED, -1.0, 2.0)
case(ALL, "clamp", X, max=0.5)
case(ALL, "lerp", X, Y, 0.3)
case(ALL, "addcmul addcdiv", X, Y, LARGE)
case("ops", "AddExt SubExt", X, Y, 2)
case("ops", "AddScalar SubScalar Muls Divs ClampScalar LeakyReLUExt", X, 0.3)
case("ops", "Clone MishExt GeluExt Hardtanh SumExt MeanExt ArgMaxExt FlattenExt", X)
case("ops", "Chunk SplitTensor TopkExt TransposeExtView", X, 2, 1)
case("ops", "SplitWithSize", X, (1, 2))
case("ops", "addn AddN", [X, Y, X])
case("mint", "polar", LARGE, X)
case("ops mint", "where Select", MASK, X, Y)
case("ops", "select where", MASK, X, 1.5)
case("T", "where select", X, MASK, Y)
case(BOTH, "cast Cast astype to", X, ms.float16)
case("T", "astype", X * 3, "int32")
case("T", "move_to", X, "CPU")

_REDUCTIONS = "sum mean amax amin prod nansum std var max min argmax argmin norm"
case(ALL, _REDUCTIONS + " median std_mean var_mean count_nonzero", X)
case(ALL, _REDUCTIONS.removesuffix(" norm") + " logsumexp cumsum cumprod cummax cummin", X, 1)
case(ALL, "amax max min argmax cummax ReduceMax reduce_max sort argsort topk", TIED, 1)
case(ALL, "sum mean amax logsumexp", X, (0, 2), True)
case(BOTH, "std var", X, 1, 1, True)
case(BOTH, "max min", X, axis=1, keepdims=True)
case("T", "sum", X, axis=(0, 1), keepdims=True)
case("T", "mean prod", X, axis=1, keep_dims=True)
case("T", "max", X, axis=1, return_indices=True)
case("T", "cumsum", X)
case("mint T", "sum mean max min std var prod median", X, dim=1, keepdim=True)
case("ops mint T mint.linalg", "norm vector_norm", X, 1, -1)
case("mint.linalg", "matrix_norm inv", SQUARE)
case("ops", "reduce_sum reduce_mean reduce_max reduce_min ReduceSum ReduceMean", X)
case("ops", "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", X, (0, 2), keep_dims=True)
case("ops", "ReduceSum", X, (), skip_mode=True)
case("ops", "Argmax Argmin ArgMaxWithValue ArgMinWithValue Sort", TIED, axis=1)
case("ops", "CumSum", X, 1, exclusive=True, reverse=True)
case(ALL, "sort argsort", X, descending=True)
case(ALL, "topk TopK kthvalue", X, 2)
case(ALL, "topk", X, 2, 1, False)
case("mint", "unique unique_consecutive bincount", whole(4, 9))
case("mint", "histc", X, 4)
case("mint", "searchsorted", np.sort(Z), A)

case(ALL, "matmul mm MatMulExt MatMul __matmul__", A, B)
case("T", "__rmatmul__", B, A)
case(ALL, "matmul bmm BatchMatMul BatchMatMulExt", X, BATCH)
case("ops", "MatMul", B, A, transpose_a=True, transpose_b=True)
case("ops", "BatchMatMul", X, Y, transpose_b=True)
case("ops", "dot", X, BATCH)
case("mint", "dot vdot", Z, Z + 1)
case(ALL, "outer Outer ger", Z, ROW)
case(ALL, "inner kron cdist", A, A + 1)
case(ALL, "mv", A, Z)
case(ALL, "addmv", ROW, A, Z)
case(ALL, "addmm addmm_", normal(4, 5), A, B, beta=0.5, alpha=2)
case(ALL, "addbmm baddbmm", normal(4, 5), X, BATCH, beta=0.5, alpha=2)
case("ops mint", "einsum", "ij,jk->ik", A, B)
case("ops", "tensor_dot", A, B, 1)
case("ops F", "dense Dense linear", X, A, ROW)
case("ops", "bidense", A, A, normal(3, 6, 6), normal(3))
case("mint", "cross", normal(4, 3), normal(4, 3))
case("mint", "inverse trace diag diff", SQUARE)
case("mint", "triangular_solve", A, SQUARE)

case(ALL, "t", A)
case("ops", "diagonal", X)
case(ALL, "reshape Reshape view", X, (6, -1))
case("T", "reshape view", X, 6, -1)
case("T", "view", X, ms.int32)
case(ALL, "permute Transpose", X, (2, 0, 1))
case(BOTH, "transpose", X, (2, 0, 1))
case("T", "transpose permute", X, 2, 0, 1)
case("T", "transpose", X)
case("T", "transpose", A, 0, 1)
case("T", "transpose", A, 1, 0)
case("mint T", "transpose", X, 0, 2)
case(ALL, "swapaxes swapdims moveaxis movedim roll", X, 2, 0)
case("mint T F", "flatten", X, 1)
case(BOTH, "flatten", X, start_dim=0, end_dim=1)
case(ALL, "expand_dims unsqueeze ExpandDims unbind unstack", X, 1)
case(BOTH, "squeeze Squeeze", X[:1, :, :1])
case(ALL, "squeeze", X[:1, :, :1], 2)
case(ALL, "broadcast_to expand", A, (2, 4, 6))
case("ops", "BroadcastTo", A, shape=(2, -1, 6))
case(ALL, "tile Tile repeat", A, (2, 1, 2))
case(ALL, "tile", X, (2,))
case(ALL, "repeat_interleave split chunk tensor_split", X, 4, 2)
case(ALL, "split", X, [1, 3], 1)
case("ops", "Split", X, axis=1, output_num=2)
case("ops", "Unstack", X, axis=1)
case("ops mint", "cat concat stack", [X, Y], 1)
case("ops mint", "hstack vstack dstack", [X, Y])
case("ops", "Concat Stack", (X, Y), axis=-1)
case("mint", "meshgrid", Z, ROW, indexing="ij")
case(ALL, "flip", X, (0, 2))
case("ops", "ReverseV2", X, axis=(1,))
case(ALL, "narrow Narrow", X, 2, 1, 3)
case("mint T", "select", X, 1, 2)
case("ops F", "pad", X, (1, 2, 0, 1), value=0.5)
case("ops F", "pad", IMAGE, (1, 2, 0, 1), "reflect")
case("ops", "Pad", A, paddings=((1, 0), (2, 3)))
case("ops F", "pixel_shuffle", IMAGE, 2)
case("ops", "pixel_unshuffle", IMAGE[:, :, :6], 2)

case(BOTH, "gather Gather", X, whole(4, 2, 5), 1)
case("ops", "gather", X, whole(6, 3, 2), 2, 1)
case("mint T", "gather", X, 1, PICKS)
case(BOTH, "gather_d gather_elements GatherD", X, 1, PICKS)
case(BOTH, "gather_nd GatherNd", X, PAIRS)
case(ALL, "index_select IndexSelect", X, 1, ROWS)
case("mint", "take", X, ROWS)
case("ops F", "embedding Embedding", whole(4, 2, 5), A)
case(ALL, "masked_select", X, MASK)
case(ALL, "masked_fill masked_fill_ MaskedFill", X, MASK, -2.0)
case(ALL, "scatter scatter_ scatter_add_", X, 1, DISTINCT, Y[:, :2])
case("mint", "scatter_add", X, 1, PICKS, Y[:, :2])
case("mint T", "index_add index_add_", X, 1, ROWS, Y[:, :2])
case("ops", "tensor_scatter_add", X, PAIRS, A[:2])
case("ops", "unsorted_segment_sum UnsortedSegmentSum", A, whole(3, 4), 3)
case("ops", "slice Slice", X, (1, 0, 2), (2, 4, 3))
case("ops", "slice", INT, (1, 2), (-1, 3))
case("ops", "strided_slice StridedSlice", X, (0, 1, 1), (2, 4, 6), (1, 1, 2))
case("ops", "strided_slice", INT, (3, 1), (0, 6), (-1, 2))
case("ops", "StridedSlice", X, (1, 2), (2, 3), (1, 1), begin_mask=2, shrink_axis_mask=1)
for index in (1, (..., None, slice(1, 5, 2)), ROWS, MASK):
    case("T", "__getitem__", X, index)
case("T", "__getitem__", INT, (slice(None), slice(None, None, -1)))
case("T", "__getitem__", X, [0, 2])
case("T", "__setitem__", X, (slice(None), 1), Z)
case("T", "fill_", X, 2.0)

case("ops mint", "ones zeros Ones Zeros", (2, 3))
case("T", "new_ones new_zeros", X, (2, 3))
case("T", "new_full", X, (2, 3), 0.1)
case("ops mint", "full", (2, 3), 0.1)
case("ops mint", "full_like", X, 0.1)
case("ops", "fill", ms.float32, (2, 3), 0.1)
case("ops", "FillV2", (2, 3), ONE)
case("ops", "scalar_to_tensor ScalarToTensor", 3)
case("ops mint", "arange eye", 5)
case("ops mint", "arange", 0.5, 3.0, 0.3)
case("ops mint", "linspace", 0.0, 1.0, 7)
case("ops F", "one_hot", LABELS.astype(np.int64), 6)
case("ops", "OneHot", LABELS, 6, ONE, np.zeros_like(ONE), axis=0)

case(ALL, "softmax log_softmax", X, 1)
case("ops F", "softmax Softmax LogSoftmax", X)
case("ops", "Softmax LogSoftmax", X, axis=1)
case("ops", "cosine_similarity", X, Y)
case("ops F", "layer_norm LayerNormExt", X, (6,), Z, Z + 1, 1e-3)
case("ops", "LayerNorm", X / 100, Z, Z + 1, begin_norm_axis=-1, begin_params_axis=-1)
case("ops", "LayerNorm", X, A, A + 1, epsilon=1e-2)
case("ops", "rms_norm RmsNorm", X / 100, Z)
case("ops F", "group_norm", IMAGE, 2, ROW, ROW + 1)
for is_training in (False, True):
    case("ops F", "batch_norm", IMAGE, ROW, ROW**2, ROW + 1, ROW + 2, is_training)
    case("ops", "BatchNorm", IMAGE, ROW, ROW + 1, ROW + 2, ROW**2, is_training=is_training)
case("ops", "bias_add BiasAdd", IMAGE, ROW)
case("ops", "rotary_position_embedding RotaryPositionEmbedding", IMAGE, IMAGE + 1, IMAGE + 2)
case("ops F", "dropout", normal(40, 40), 0.3)
case("ops F", "dropout dropout2d", IMAGE, 0.3, False)
case("ops", "Dropout", normal(40, 40), keep_prob=0.75)
case("ops", "flash_attention_score", HALF, HALF, HALF, 2)
case("ops", "FlashAttentionScore", HALF, HALF, HALF, head_num=2)

case("ops F", "cross_entropy nll_loss SparseSoftmaxCrossEntropyWithLogits", A, LABELS)
case("ops F", "cross_entropy nll_loss", A, LABELS, Z**2, int(LABELS[0]), "sum")
case("ops F", "cross_entropy", A, LABELS, label_smoothing=0.1)
case("ops F", "cross_entropy SoftmaxCrossEntropyWithLogits", A, UNIT[0])
case("ops", "NLLLoss", A, LABELS, Z**2)
case("ops F", "l1_loss mse_loss smooth_l1_loss huber_loss SmoothL1Loss", X, Y)
case("ops F", "l1_loss mse_loss smooth_l1_loss", X, Y, reduction="sum")
case("ops F", "soft_margin_loss", X, np.sign(Y))
case("ops F", "kl_div BCEWithLogitsLoss binary_cross_entropy_with_logits", X, UNIT)
case("ops F", "binary_cross_entropy_with_logits", X, UNIT, LARGE, pos_weight=Z**2)
case("ops F", "binary_cross_entropy BinaryCrossEntropy", UNIT, UNIT[::-1], LARGE)
case("F", "cosine_embedding_loss", A, A[::-1], np.sign(ROW))

case("ops mint F", "conv2d Conv2DExt Conv2DPadding", IMAGE, FILTER, Z, 2)
case("ops", "conv2d", IMAGE, FILTER, None, 2, "same")
case("ops", "conv2d", IMAGE, FILTER[:, :2], None, 1, "pad", (1, 2), 2, 2)
case("ops F", "conv1d Conv1DExt", LINE, FILTER[..., 0], Z)
case("ops", "conv1d", LINE, FILTER[..., 0], pad_mode="pad", padding=2)
case("ops F", "conv3d Conv3DExt", VOLUME, normal(3, 2, 2, 2, 2))
case("ops", "Conv3D", VOLUME, normal(3, 2, 2, 2, 2), out_channel=3, kernel_size=2, pad_mode="same")
_FILTER = {"out_channel": 6, "kernel_size": (3, 2)}
case("ops", "Conv2D", IMAGE, FILTER, **_FILTER, pad_mode="same", stride=2)
case("ops", "Conv2D", IMAGE, FILTER, **_FILTER, pad_mode="pad", pad=(1, 0, 2, 1))
_SMALL, _TRANSPOSED = normal(2, 6, 4, 4), "Conv2DTranspose Conv2DBackpropInput"
case("ops", _TRANSPOSED, _SMALL, FILTER, IMAGE.shape, **_FILTER, pad_mode="same", stride=2)
case("ops", _TRANSPOSED, _SMALL, FILTER, (2, 4, 4, 3), **_FILTER, pad_mode="pad", pad=1)
case("F", "conv_transpose2d", _SMALL, FILTER)
for mode in ("valid", "same"):
    case("ops", "MaxPool AvgPool", IMAGE.clip(0), kernel_size=3, strides=2, pad_mode=mode)
case("ops F", "avg_pool2d max_pool2d", IMAGE, 3, 2, 1)
case("ops F", "avg_pool2d max_pool2d", IMAGE, 2)
case("ops F", "max_pool2d", IMAGE, 3, 2, return_indices=True, ceil_mode=True)
case("F", "avg_pool1d adaptive_max_pool1d", LINE, 2)
case("ops F", "adaptive_avg_pool1d", LINE, 3)
case("F", "avg_pool3d adaptive_avg_pool3d", VOLUME, 2)
case("ops F", "adaptive_avg_pool2d adaptive_max_pool2d unfold", IMAGE, (3, 2))
case("ops", "AdaptiveAvgPool2D", IMAGE, output_size=(3, 2))
case("F", "fold", normal(2, 8, 9), (4, 4), 2)
case("F", "max_unpool2d", IMAGE[:1, :1, :2, :2], np.array([[[[0, 3], [9, 14]]]]), 2)
case("F", "grid_sample", IMAGE, between(-1, 1, 2, 3, 3, 2), align_corners=False)
case("ops F", "interpolate upsample", IMAGE, (10, 5))
for corners in (False, True):
    case("ops F", "interpolate", IMAGE, (10, 5), mode="bilinear", align_corners=corners)
