from tensorprobe import pytorch


class TrainerMonitorV2(pytorch.TrainerMonitorV2):
    _default_format = "csv"
