"""One module for each part of the console. Each lists its ROUTES, with the role that they need."""
