"""Speaker diarization, and scoring trials on recordings that hold several speakers.

Speech is cut into *windows* or, with a segmentation model, into *parts* of each chunk's local
speakers. Both are embedded and clustered. For RTTM the clusters become *turns*. For trials, each
cluster is a *candidate* for the speaker in question. A *piece* is the speech between two
neighbouring boundaries of windows or parts, so that every window, part and cluster is a set of
pieces, and the network's frame layers need run only once.
"""
