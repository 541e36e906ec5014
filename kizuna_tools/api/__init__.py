"""The Tools API, and what all the library's DRF views have in common."""
