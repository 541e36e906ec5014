"""The one way in: build a request, send it through Django, and read the response."""
