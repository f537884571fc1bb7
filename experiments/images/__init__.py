"""Images for the command: reading a user's file, drawing some, and turning them."""
