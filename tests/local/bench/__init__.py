"""Calls, CPU and memory, measured against the local AWS and printed beside their budgets."""
