"""Approval cards: `builder` writes one from an `inspection` of the view and what the `reader` reads."""
