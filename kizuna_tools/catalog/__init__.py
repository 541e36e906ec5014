"""Which tools exist: their options, routes, names and schemas."""
