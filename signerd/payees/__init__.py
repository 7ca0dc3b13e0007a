"""Pinning sellers, routes and prices from evidence, and watching them. Advice only: no decision reads any of it."""
