"""From a view, through drf-spectacular, to JSON Schemas that stand alone."""
