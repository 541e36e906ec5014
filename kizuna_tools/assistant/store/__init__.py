"""A conversation's rows: its messages, its events, and the lease under which both are written."""
