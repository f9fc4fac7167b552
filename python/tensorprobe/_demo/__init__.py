"""The program that `tensorprobe demo` records. It stands in for a user's."""
