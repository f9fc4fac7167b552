"""Records NumPy and JAX arrays by hand, as the C++ library records an engine's tensors.

    with Recorder("target") as recorder:
        with recorder.scope("layers.0") as scope:  # The path of a PyTorch module.
            y = scope.output(layer(scope.input(x)))
        recorder.save("logits", logits)
        recorder.step()

It imports neither PyTorch nor JAX. See docs/native.md.
"""

from tensorprobe.native._arrays import part_of
from tensorprobe.native._recorder import Recorder, Scope

__all__ = ["Recorder", "Scope", "part_of"]
