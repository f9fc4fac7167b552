"""Runs check-ops, and reads its tables."""

import csv

from recordings import COMMAND, Answer, run
from warm import warm_command


def table(folder, stem):
    (path,) = folder.glob(f"{stem}_*.csv")
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


class Check(Answer):
    @property
    def calls(self):
        """The rows of the result table, by name."""
        return {row["API name"]: row for row in table(self.folder, "accuracy_checking_result")}

    @property
    def details(self):
        return {row["API Name"]: row for row in table(self.folder, "accuracy_checking_details")}

    @property
    def failures(self):
        """The result of each failing record."""
        findings = self.summary["findings"]
        return {name: finding["kind"] for finding in findings for name in finding["records"]}

    def passes(self):
        assert (self.status, self.verdict) == (0, "accurate"), self.out + self.err
        return self


def check(dump, output, *flags, command="check-ops", program=(COMMAND,)):
    done = run(command, *([dump] if dump else []), "-o", output, *flags, program=program)
    return Check(done.returncode, done.stdout, done.stderr, output)


def warm_check(*arguments, **keywords):
    """The same, with workers that have imported PyTorch beforehand."""
    return check(*arguments, **keywords, program=warm_command())
