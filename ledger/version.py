from typing import Final

VERSION = "0.2.0"
FORMAT_VERSION: Final = 2  # Of the entries that this release writes.
