"""What a cluster allows and has in force: topic settings, replicas, rights and its kind."""
