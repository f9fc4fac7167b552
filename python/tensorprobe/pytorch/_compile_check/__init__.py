"""Holds each call of a compiled module against an eager run of the same call."""

from tensorprobe.pytorch._compile_check.checker import PrecisionChecker

__all__ = ["PrecisionChecker"]
