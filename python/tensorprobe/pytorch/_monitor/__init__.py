"""The monitor of a PyTorch job."""

from tensorprobe._monitor import trainer
from tensorprobe.pytorch._monitor.watch import TorchWatch

make_watch = TorchWatch


class TrainerMon(trainer.TrainerMon):
    __doc__ = trainer.TrainerMon.__doc__
    _framework = "pytorch"


class TrainerMonitorV2(trainer.TrainerMonitorV2):
    __doc__ = trainer.TrainerMonitorV2.__doc__
    _framework = "pytorch"
