"""A numerical debugger: record two runs of a model, and find where they part.

Record with `tensorprobe.pytorch`, and compare with the `tensorprobe` command.
"""
