"""A local HTTP server that pays for programs which take a base URL and hold no credential."""
