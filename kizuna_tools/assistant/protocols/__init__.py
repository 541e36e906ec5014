"""A conversation in the protocols of other front ends. Each is a translation of the one stream of events."""
