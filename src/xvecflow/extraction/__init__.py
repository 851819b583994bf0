"""From features to x-vectors."""
