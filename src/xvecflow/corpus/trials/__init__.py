"""Trial lists: reading them, making them, and matching their ids to utterances."""
