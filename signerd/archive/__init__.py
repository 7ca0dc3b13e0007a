"""Moving old months out of the store, into files. `core/archives/` says what may leave."""
