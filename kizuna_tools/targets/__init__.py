"""What carries out a declared tool or a button: an outside URL, the project's own apps, or a browser."""
