"""The life of a call: find, check, wait or run, record."""
