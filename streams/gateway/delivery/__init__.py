"""Sending `events` to `/channel` sockets and to a webhook, with acks and retries."""
