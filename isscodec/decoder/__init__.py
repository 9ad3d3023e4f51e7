"""From a mix and side information to stems."""
