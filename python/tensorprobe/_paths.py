"""What the public functions take for a path."""

import os

StrPath = str | os.PathLike[str]
