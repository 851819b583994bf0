"""The names that users give to columns, best first, without case, spaces or underscores."""

UTTERANCE = ("utterance", "utteranceid", "utt", "uttid", "segmentid", "segment", "id", "key")
SPEAKER = ("speaker", "speakerid", "spk", "spkid", "spkr", "speakername", "speakers", "clientid")
PATH = (
    *("path", "filepath", "audiopath", "wavpath", "audiofilepath"),
    *("file", "audiofile", "wavfile", "wav", "audio", "filename", "wavfilename"),
)
SESSION = ("session", "sessionid", "recordingid", "recording", "chapter", "chapterid", "videoid")
START = ("start", "starttime", "starts", "startsec", "startseconds", "begin", "onset", "offset")
END = ("end", "endtime", "ends", "endsec", "endseconds", "stop", "stoptime")
CHANNEL = ("channel", "chan", "side")
# In trial and enrollment lists 'side' comes first, as 'channel' may be the kind of channel.
SIDE = ("side", "channel", "chan")
MODEL = ("model", "modelid", "enroll", "enrol", "enrollid", "enrolid", "enrollment", "enrolment")
