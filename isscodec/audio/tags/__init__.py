"""Tags and cover art, mapped between the standard keys of each format."""
