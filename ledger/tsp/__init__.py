"""The Time-Stamp Protocol of RFC 3161. Import its modules lazily: their libraries take half a second to load."""
