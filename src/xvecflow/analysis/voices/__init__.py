"""Who is in a corpus, judging by its x-vectors: auditing its labels, and making labels.

All of it works on *units*, which are x-vectors after the back end's transforms, at length 1. The
*similarity* of two groups of recordings is the mean cosine over their pairs. That is the dot
product of the groups' mean units, so it needs no matrix of scores, and it does not grow with the
size of a group.
"""
