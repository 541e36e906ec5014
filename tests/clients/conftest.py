from tests.demo.conftest import _seeded, demo

__all__ = ["_seeded", "demo"]
