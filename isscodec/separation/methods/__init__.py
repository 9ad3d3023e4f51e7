"""The methods that compute soft masks. `base` has the protocol, and `registry` the list."""
