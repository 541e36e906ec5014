"""The Tools API, and what every HTTP door has in common."""
