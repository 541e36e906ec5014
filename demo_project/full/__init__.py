"""Run the demo with PostgreSQL, Redis and a Celery worker: `python -m demo_project.full`."""
