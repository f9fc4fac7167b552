from tensorprobe.core import CSV2DBConfig, csv2db

__all__ = ["CSV2DBConfig", "csv2db"]
