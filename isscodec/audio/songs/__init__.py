"""Finds songs in directories, and classifies their files as stems, mix or mixdowns."""
