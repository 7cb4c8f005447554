"""Keeping a run's unstored steps within bounds."""

import time

from lrpilot.remote.outbox import Outbox
from lrpilot.remote.sender import Sender

# Steps that the service lacks are kept up to these sizes; older ones leave a gap in the history.
BACKLOG_BYTES = 32 * 2**20  # For each run while it answers. In an outage, for all runs together,
OUTAGE_BACKLOG_BYTES = (256 * 2**10, 4 * 2**20)  # but within these bounds for each.
# A loop that is faster than the service itself is braked by one short sleep for each snapshot.
BRAKE_BYTES = 2**20
BRAKE_SECONDS = 0.001  # For each BRAKE_BYTES of backlog, up to MAX_BRAKE of them.
MAX_BRAKE = 3
HURRY_STEPS = 2048  # So many are sent without waiting for the sender's next turn.


def trim_backlog(outbox: Outbox, sender: Sender) -> None:
    """Called on the trainer's thread, at each snapshot."""
    journal = outbox.journal
    journal.forget_through(outbox.stored)
    if sender.is_answering and not outbox.is_refused:
        limit = BACKLOG_BYTES
        brake = min(journal.size // BRAKE_BYTES, MAX_BRAKE)
        if brake or outbox.unsent >= HURRY_STEPS:
            sender.notify(outbox, at_once=True)
        if brake:
            time.sleep(brake * BRAKE_SECONDS)
    else:
        least, most = OUTAGE_BACKLOG_BYTES
        limit = min(max(BACKLOG_BYTES // (len(sender.active) or 1), least), most)
    if journal.size > limit:
        journal.shrink_to(limit * 7 // 8)
