"""The built-in callbacks. They see what a user's callback does, and no more."""
