"""The `hosts` role: listings, throttles, and every HTTP request to a relay or PDS."""
