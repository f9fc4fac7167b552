import sys

from tensorprobe._command import run_command

if __name__ == "__main__":
    sys.exit(run_command(["anomaly_processor", *sys.argv[1:]], as_msprobe=True))
