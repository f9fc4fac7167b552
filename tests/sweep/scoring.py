"""Whether `compare` gave the right answer for a trial."""

import json
import subprocess
import sys
from pathlib import Path

COMMAND = Path(sys.executable).with_name("tensorprobe")


def is_located(fault, finding):
    if (finding["phase"], finding["step"]) != (fault["phase"], fault["step"]):
        return False
    return finding["module"] == fault["module"]


def score(trial):
    output = Path(trial["target"] + "-out")
    command = [COMMAND, "compare", trial["target"], trial["golden"], "-o", output]
    subprocess.run(command, capture_output=True, check=False)
    (output / "compare_result.csv").unlink()
    summary = json.loads((output / "summary.json").read_text())
    findings, fault = summary["findings"], trial.get("fault")
    if fault:
        is_right = bool(findings) and is_located(fault, findings[0])
    else:
        is_right = summary["verdict"] != "diverged"
    if not is_right:
        keys = ("step", "name", "module", "message", "error_in", "error_allowed")
        answer = [findings[0][key] for key in keys] if findings else summary["problems"]
        print("WRONG", Path(trial["target"]).name, fault or "", summary["verdict"], answer)
        sys.stdout.flush()
    return trial | {"is_right": is_right, "causes": len(findings), "verdict": summary["verdict"]}


def report(trials):
    """Prints the counts, and returns the exit status."""

    def share(chosen):
        return f"{sum(trial['is_right'] for trial in chosen)}/{len(chosen)}"

    clean = [trial for trial in trials if "fault" not in trial]
    faulty = [trial for trial in trials if "fault" in trial]
    for key in ("is_subtle", "phase", "shape"):
        values = sorted({trial["fault"][key] for trial in faulty})
        groups = {value: [t for t in faulty if t["fault"][key] == value] for value in values}
        print(f"{key}:", ", ".join(f"{value} {share(group)}" for value, group in groups.items()))
    print("with further causes:", sum(trial["causes"] > 1 for trial in faulty))
    print("sound, but inconclusive:", sum(trial["verdict"] == "inconclusive" for trial in clean))
    alarms = sum(not trial["is_right"] for trial in clean)
    print(f"located {share(faulty)}, false alarms {alarms}/{len(clean)}")
    return int(alarms > 0 or sum(trial["is_right"] for trial in faulty) < 0.95 * len(faulty))
