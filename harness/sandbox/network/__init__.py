"""A sandbox's network: a namespace with only loopback, and a proxy to the hosts it may reach."""
