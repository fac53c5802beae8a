"""The routes of the API. Each converts its request, calls the gallery, and returns the result."""
