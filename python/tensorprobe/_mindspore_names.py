"""The names of those of MindSpore's operators that do not give the same when they run again."""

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
