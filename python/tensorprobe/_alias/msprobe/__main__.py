import sys

from tensorprobe.__main__ import main

sys.exit(main(as_msprobe=True))
