"""How one call is carried out: by a view, a URL, a service or a browser."""
