"""What the stems are taken to be, and how they make the mix."""
