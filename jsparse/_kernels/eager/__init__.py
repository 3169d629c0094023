"""Calls on concrete arrays that compile nothing."""
