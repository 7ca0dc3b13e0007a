"""Owners' signatures on policies, and loading the policy in force only with one."""
