"""What of MindSpore's operators is not the same when they run again, by their names."""

import re

COMMUNICATES = re.compile(
    r"""(?ix) .*(all_?(gather|reduce|to_?all) | alltoall | reduce_?scatter | distribute
    | neighborexchange | collective | _object | into_tensor | process_group | symmetric_memory).*
    | (dist|inner)_?comm.* | (get|put)_?mem.* | signal_?(op|wait).*
    | barrier | broadcast | reduce | i?send | i?recv | receive | batch_?isend_?irecv | new_group
    | scatter_tensor | reshard"""
)
# Most of these keep their generator inside their kernel, where it cannot be put back.
RANDOM = re.compile(
    r"""(?ix) .*(bernoulli | cauchy | choice | dropout | exponential | fractional | gumbel | laplace
    | multinomial | poisson | rand | rrelu | sampler(?!_?[23]d) | uniform | normal(?!iz)).*
    | (random_?)?gamma | shuffle"""
)
UNINITIALISED = re.compile(r"(?i)(new_?)?empty(_?like)?")

# The other outputs of these are the kernel's own affair. Some are not even initialised.
JUDGED_OUTPUTS = {
    **dict.fromkeys(
        "BatchNorm BatchNormExt Dropout GroupNorm InstanceNorm LayerNorm LayerNormExt".split(),
        range(1),
    ),
    "FlashAttentionScore": range(3, 4),
    "LSTM": range(3),
}
