"""The functions behind the commands. They take paths or arrays, and return typed results.

Import the public names from `isscodec`, which loads each module on first use.
"""
