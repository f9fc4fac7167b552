"""Usage: ms_peer_job.py FOLDER. The released msprobe records the tensors of one step."""

import contextlib
import sys

import mindspore as ms
import numpy as np
from mindspore import mint

from ms_small_jobs import Job

ms._c_expression.disable_multi_thread()
with contextlib.suppress(SystemError):  # With NumPy 2, the first call that has a number fails.
    ms.Tensor([1.0]) + 1
# msprobe's statistics need a kernel that the CPU lacks.
mint.norm = lambda x, *_, **__: ms.Tensor(np.linalg.norm(x.asnumpy().astype(float).ravel()))

from msprobe.mindspore import PrecisionDebugger  # noqa: E402

debugger = PrecisionDebugger(task="tensor", level="L1", dump_path=f"{sys.argv[1]}/dump")
job = Job()
job.optimizer = lambda gradients: None
debugger.start(job.model)
job.step()
debugger.stop()
debugger.step()
