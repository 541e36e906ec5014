"""The long form of the tests in tests/chaos."""

import tempfile

from tests.chaos import drive
from tests.support import services


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        services.postgres() as postgres,
        services.redis() as redis,
        drive.site(folder, postgres, redis) as site,
    ):
        yield (
            "300 approvals and chats through four restarts",
            told(site.through_restarts(stories=300, faults=4)),
        )
        yield "1,000 approvals and chats through nine kills", told(site.through_kills(stories=1000, faults=9))


def told(tally):
    return ", ".join(f"{n} {what}" for what, n in tally.most_common())
