import pytest

from tests.reliability.site import Site
from tests.support.stack import Stack


@pytest.fixture(scope="module", params=[pytest.param("sqlite", marks=pytest.mark.release), "postgres"])
def site(request, tmp_path_factory, redis):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    logs = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"by process": {"format": "%(process)d %(message)s"}},
        "handlers": {"all": {"class": "logging.StreamHandler", "formatter": "by process"}},
        "root": {"handlers": ["all"], "level": "DEBUG"},
    }
    settings = {"LOGGING": logs, "KIZUNA_TOOLS": {"HEARTBEAT": 0.3}}
    with Stack(tmp_path_factory.mktemp("site"), postgres=postgres, redis=redis, **settings) as stack:
        yield Site(stack, redis)
