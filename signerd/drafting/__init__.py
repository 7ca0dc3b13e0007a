"""Drafting a policy: from sellers' quotes, from the past, and by replaying the past under it."""
