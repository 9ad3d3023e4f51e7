"""Browser interfaces on a loopback server. They use the codec through its public API alone."""
