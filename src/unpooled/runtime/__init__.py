"""Starts the parties, takes them through a job, and keeps the run folder."""
