"""What the network is made of: accounts, hosts, frames and faults."""
