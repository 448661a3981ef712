"""The role that serves users: HTTP, WebSocket and webhook. It keeps no table."""
