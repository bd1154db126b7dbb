"""Tracking, zones and queues."""
