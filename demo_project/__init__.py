"""A small workspace product that shows how to use kizuna_tools."""
