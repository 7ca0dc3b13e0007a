"""All that only reads the store, for the command line, the console and the API."""
