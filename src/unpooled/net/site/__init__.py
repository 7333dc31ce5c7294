"""Links between real sites: TLS 1.3 with both ends pinned, heartbeats, and relays."""
