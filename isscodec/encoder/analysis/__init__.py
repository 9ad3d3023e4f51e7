"""Parameter estimation for one segment: source order, tiling, spatial model and NTF factors."""
