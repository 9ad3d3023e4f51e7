"""Audio files: reading, writing, tags, embedded side information and the files of a song."""
