"""Approval pages that need no JavaScript."""
