from kizuna_tools.catalog.routing import default_version

__all__ = ["default_version"]
