"""Text for people, logs and spreadsheets."""
