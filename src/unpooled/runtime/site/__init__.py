"""One party at its own site: its policy, its audit log, and its connections."""
