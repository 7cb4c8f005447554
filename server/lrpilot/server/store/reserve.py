"""Disk space that is set aside, so that runs can be deleted from SQLite on a full disk.

A delete must be written to the log, and the log is emptied only by merging it into the database,
which then grows. So a file of filler holds the room for that growth, and some to spare.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

SPARE_BYTES = 4 * 2**20  # For the log of one delete, or of one slice of purging.
MARGIN_BYTES = 2**20  # So that few commits need to resize the file.
BLOCK_BYTES = 2**17


class Reserve:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._filler = Path(f"{database}.reserve")
        self._is_lent = False

    def cover(self, merged_size: int) -> int:
        """Hold room for a database of this size, and return how much further it may grow.

        That is negative if the disk lacks room for this size itself.
        """
        growth = max(0, merged_size - self._database.stat().st_size)
        if self._is_lent and not growth:
            return 0
        needed = growth + SPARE_BYTES
        # Where the disk is full, keep as much as there was.
        with contextlib.suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            if filler.tell() > needed + 2 * MARGIN_BYTES:
                filler.truncate(needed + MARGIN_BYTES)
            elif filler.tell() < needed:
                block = os.urandom(BLOCK_BYTES)  # Some file systems would compress zeros away.
                while filler.tell() < needed + MARGIN_BYTES:
                    filler.write(block)
            return min(filler.tell() - needed, MARGIN_BYTES)
        return -growth

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Leave the room to the log. The database still may not grow into it."""
        self._filler.unlink(missing_ok=True)
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = False
