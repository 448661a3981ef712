# The network of `standpipe simulate --port 2600`, in place of the real one.
relay: http://127.0.0.1:2600
plc: http://127.0.0.1:2601
handle_resolver: http://127.0.0.1:2602
jetstream: http://127.0.0.1:2606
allow_private_hosts: true
