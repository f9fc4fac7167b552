"""Stand-ins for what MindSpore's dumper writes on Ascend, after its manual and its source."""

import numpy as np

IR = """\
# IR entry: @kernel_graph0
# Params:
%para1_x: <Tensor[Float32], (4, 8)>  :  IsWeight: false
%para2_fc.weight: <Ref[Tensor[Float32]], (8, 8), ref_key=fc.weight, is_parameter>  :  has_default

subgraph @kernel_graph0() {
  %0(w) = Load(%para2_fc.weight, UMonad[U])
      # Fullname with scope: (Default/fc-Dense/Load-op0)
  %1(h) = PrimFunc_MatMul(%para1_x, %0, Bool(0), Bool(1)) cnode_primal_attrs: {unique_id: "7"}
      : (<Tensor[Float32], (4, 8)>, <Tensor[Float32], (8, 8)>) -> (<Tensor[Float32], (4, 8)>)
      # Fullname with scope: (Default/fc-Dense/MatMul-op4)
      # In file /a.b/model.py:10~14, 4~20/    def construct(self, x):/
      # In file /a.b/model.py:11, 12~19/        h = self.fc(x)/
  %2(h) = PrimFunc_Exp(%1)
      # Fullname with scope: (Default/act-Act/Exp-op9)
      # In file /a.b/model.py:10~14, 4~20/    def construct(self, x):/
      # In file /a.b/model.py:12, 12~19/        h = ops.exp(h)  # a/b/
  %3(h) = PrimFunc_Exp(%2)
      # Fullname with scope: (Default/act-Act/Exp-op8)
      # In file /a.b/model.py(13)/        h = ops.exp(h)/
  %4(h) = PrimFunc_Sub(%3, Tensor(shape=[2, 8], dtype=Float32, value=
[[ 1.00000000e+00 ...  1.00000000e+00]
 [ 1.00000000e+00 ...  1.00000000e+00]]))
      # Fullname with scope: (Default/Sub-op0)
      # In file /a.b/model.py:14, 15~20/        return h - ones/
  Return(%4)
      # Fullname with scope: (Default/Return-op0)
}
"""
TITLES = (
    "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,"
    "Max Value,Min Value,Avg Value,L2Norm Value"
)


def kernels(second_exp=np.exp, first_number=0):
    """The operator, the name, the inputs and the output of each."""
    random = np.random.default_rng(0)
    x, w = (random.normal(0, 0.4, shape).astype("f4") for shape in ((4, 8), (8, 8)))
    h = x @ w.T
    once = np.exp(h)
    twice = second_exp(once).astype("f4")
    ones = np.ones_like(h)
    return [
        ("MatMul", "Default/fc-Dense/MatMul-op0", [x, w, np.array(False), np.array(True)], h),
        ("Exp", f"Default/act-Act/Exp-op{first_number}", [h], once),
        ("Exp", f"Default/act-Act/Exp-op{first_number + 1}", [once], twice),
        ("Sub", "Default/Sub-op0", [twice, ones], twice - ones),
    ]


def tensors(kernels):
    for time, (op, name, inputs, output) in enumerate(kernels, 1_700_000_000_000_000):
        for side, values in (("input", inputs), ("output", [output])):
            for slot, value in enumerate(values):
                yield op, name, time, side, slot, value


def table(kernels):
    rows = [TITLES]
    for op, name, time, side, slot, value in tensors(kernels):
        shape = ",".join(map(str, value.shape))
        figures = [value.max(), value.min(), "null", "null"]
        if value.dtype != bool:
            figures[2:] = value.mean(), np.linalg.norm(value)
        cells = [op, name, 3, 2, time, side, slot, value.nbytes, value.dtype, f'"({shape})"']
        rows.append(",".join(map(str, cells + figures)) + ",")
    return "\n".join(rows) + "\n"


def write(folder, kernels, saved="statistic", long_names=False):
    folder.mkdir(parents=True)
    if saved != "tensor":
        (folder / "statistic.csv").write_text(table(kernels))
    mapping = []
    for op, name, time, side, slot, value in tensors(kernels) if saved != "statistic" else ():
        file = f"{op}.{name.replace('/', '_')}.3.2.{time + 1}.{side}.{slot}.ND.{value.dtype}.npy"
        if long_names:
            mapping.append(f"{9000 - len(mapping)}.npy,{file}\n")
            file = mapping[-1].partition(",")[0]
        np.save(folder / file, value)
    if mapping:
        (folder / "mapping.csv").write_text("".join(mapping))


def write_ir(rank, text=IR):
    (rank / "graphs").mkdir()
    path = rank / "graphs/ms_output_trace_code_graph_0.ir"
    path.write_text(text)
    return path
