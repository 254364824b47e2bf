"""The search for the members that help a blend most."""
