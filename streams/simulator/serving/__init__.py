"""The network on sockets: listeners, background traffic and control over HTTP."""
