import sys

from tensorprobe.anomaly_processor import main

if __name__ == "__main__":
    sys.exit(main())
