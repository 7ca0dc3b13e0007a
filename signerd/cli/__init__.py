"""The operator's commands: parsing and printing only."""
