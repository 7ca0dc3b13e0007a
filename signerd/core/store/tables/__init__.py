"""The store's tables. Times are Unix milliseconds, except `valid_before`, which is signed in seconds."""

from sqlalchemy import MetaData

metadata = MetaData()
