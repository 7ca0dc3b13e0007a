"""The owner's web page, and the notifications that lead to it. It works on the store and reaches no key."""
