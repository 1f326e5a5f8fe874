"""The built-in networks and losses, and the making of a user's own."""
