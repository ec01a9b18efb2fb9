"""The web interface: parse a request, call the API, and present the result."""
