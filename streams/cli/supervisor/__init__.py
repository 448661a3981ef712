"""What `standpipe run` uses to keep a broker and every role running on one machine."""
