"""The monitor of a MindSpore job."""

from tensorprobe._monitor import trainer
from tensorprobe.mindspore._monitor.watch import MindSporeWatch

make_watch = MindSporeWatch


class TrainerMon(trainer.TrainerMon):
    __doc__ = trainer.TrainerMon.__doc__
    _framework = "mindspore"


class TrainerMonitorV2(trainer.TrainerMonitorV2):
    __doc__ = trainer.TrainerMonitorV2.__doc__
    _framework = "mindspore"
