"""Side information embedded in audio files: one container handler for each format.

A handler module implements `side_info.ContainerHandler`. It changes neither the audio data nor
the other metadata.
"""
