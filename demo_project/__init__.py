"""A small workspace product that shows how to use kizuna_tools."""

from demo_project.celery import app as celery_app

__all__ = ["celery_app"]
