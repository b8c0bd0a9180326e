"""The providers' APIs as they are on the wire. The model agent and the gateway share this."""
