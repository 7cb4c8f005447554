"""Disk space that is set aside, so that runs can be deleted from SQLite on a full disk.

A delete must be written to the log, and the log is emptied only by merging it into the database,
which then grows. So a file of filler holds the room for that growth, and some to spare.
"""

import contextlib
import os
from pathlib import Path

SPARE_BYTES = 4 * 2**20  # For the log of one delete, or of one slice of purging.
MARGIN_BYTES = 2**20  # So that few commits need to resize the file.
BLOCK_BYTES = 2**17


class Reserve:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._filler = Path(f"{database}.reserve")

    def cover(self, merged_size: int) -> bool:
        """Hold the room for a database of this size. False if it cannot safely grow so far."""
        growth = max(0, merged_size - self._database.stat().st_size)
        needed = growth + SPARE_BYTES
        # Where the disk is full, keep as much as there was.
        with contextlib.suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            if filler.tell() > needed + 2 * MARGIN_BYTES:
                filler.truncate(needed + MARGIN_BYTES)
            elif filler.tell() < needed:
                block = os.urandom(BLOCK_BYTES)  # Some file systems would compress zeros away.
                while filler.tell() < needed + MARGIN_BYTES:
                    filler.write(block)
            return True
        return not growth

    def release(self) -> None:
        self._filler.unlink(missing_ok=True)
