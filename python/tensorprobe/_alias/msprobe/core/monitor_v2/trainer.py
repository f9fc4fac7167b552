from tensorprobe._monitor import trainer


class TrainerMonitorV2(trainer.TrainerMonitorV2):
    _default_format = "csv"
