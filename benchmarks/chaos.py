"""The long form of the test in tests/chaos."""

import tempfile

from tests.chaos.drive import drive
from tests.support import services


def measure():
    with tempfile.TemporaryDirectory() as folder, services.postgres() as postgres, services.redis() as redis:
        tally = drive(folder, postgres, redis, stories=1000, faults=9)
    yield (
        "1,000 approvals and chats through nine kills",
        ", ".join(f"{n} {what}" for what, n in tally.most_common()),
    )
