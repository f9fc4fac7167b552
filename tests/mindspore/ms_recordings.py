"""Makes MindSpore recordings. tests/python/recordings.py reads and compares them."""

from functools import partial

import recordings
from tensorprobe.mindspore._capture import MindSporeCapture

capturing = partial(recordings.capturing, capture_type=MindSporeCapture)
record = partial(recordings.record, capture_type=MindSporeCapture)
calls = partial(recordings.calls, capture_type=MindSporeCapture)
