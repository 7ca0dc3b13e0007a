"""What an operator does: one typed function for each action, for the CLI, the console and the server."""
