"""Small trees laid out as the corpora's archives unpack."""

import zlib

import av
import numpy as np
import soundfile

RATE = 16000

VOX1_NAMES = {
    "id10001": "A.J._Buckley",
    "id10009": "Adam_Beach",
    "id10269": "Dylan_Moran",
    "id10270": "Eartha_Kitt",
    "id10309": "Ezra_Miller",
    "id10310": "Fanny_Ardant",
}
VOX1_TEST = {"id10270", "id10309"}
VOX1_DEV = VOX1_NAMES.keys() - VOX1_TEST
IN_SITW = {"id10001", "id10309"}
VOX2_DEV, VOX2_TEST = {"id00012", "id00015", "id09272"}, {"id00017"}
VIDEOS = ("x6uYqmx31kE", "-_raOc3IRsw")
VOX1_TRIALS = [
    (True, "id10270/x6uYqmx31kE/00001.wav", "id10270/-_raOc3IRsw/00001.wav"),
    (False, "id10270/x6uYqmx31kE/00001.wav", "id10309/x6uYqmx31kE/00001.wav"),
]
SITW_SPEAKERS = {"dev": ("ZPYJ", "PNTR", "UZCG"), "eval": ("ABCD", "EFGH", "IJKL")}
SITW_CONDITIONS = ("core-core", "core-multi", "assist-core", "assist-multi")
LIBRISPEECH = {
    "train-clean-100": ("19", "26", "27"),
    "train-clean-360": ("14", "16"),
    "dev-clean": ("84", "174"),
    "test-clean": ("61", "121"),
    "train-clean-5": ("19", "32", "1088", "1867"),
    "dev-clean-2": ("1272", "1462", "3536"),
}


def text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def sound(path, speaker="", seconds=1.2):
    """Write a buzz at the speaker's pitch, in noise of the file's own."""
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    times = np.arange(round(seconds * RATE)) / RATE
    buzz = times * (90 + zlib.crc32(speaker.encode()) % 200) % 1 - 0.5
    samples = (0.3 * buzz + 0.02 * random.standard_normal(len(times))).astype(np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix != ".m4a":
        soundfile.write(path, samples, RATE)
        return
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])


def celebrities(folder, speakers, suffix):
    for speaker in speakers:
        for seconds, video in zip((1.2, 1.6), VIDEOS, strict=True):
            sound(folder / speaker / video / f"00001.{suffix}", speaker, seconds)


def voxceleb1(root, dev="wav", test="wav"):
    celebrities(root / dev, VOX1_DEV, "wav")
    celebrities(root / test, VOX1_TEST, "wav")
    text(root / "txt" / "id10001" / VIDEOS[0] / "00001.txt", ["Identity : id10001"])
    rows = [
        f"{speaker}\t{name}\tm\tNew Zealand\t{'test' if speaker in VOX1_TEST else 'dev'}"
        for speaker, name in VOX1_NAMES.items()
    ]
    text(root / "vox1_meta.csv", ["VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet", *rows])
    text(root / "voxceleb1_sitw_overlap.txt", [VOX1_NAMES[each] for each in sorted(IN_SITW)])
    text(root / "voxceleb1_test_v2.txt", [f"{same:d} {a} {b}" for same, a, b in VOX1_TRIALS])
    return root


def voxceleb2(root, dev="dev/aac", test="aac", suffix="m4a"):
    celebrities(root / dev, VOX2_DEV, suffix)
    celebrities(root / test, VOX2_TEST, suffix)
    return root


def voxceleb2_meta(root):
    rows = [
        f"{speaker} ,n0{speaker[2:]} ,m ,{'test' if speaker in VOX2_TEST else 'dev'} \r"
        for speaker in sorted(VOX2_DEV | VOX2_TEST)
    ]
    text(root / "vox2_meta.csv", ["\ufeffVoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \r", *rows])


def sitw_file(speaker, use):
    return f"audio/{speaker.lower()}{use}.flac"


def sitw_models(part, enrolled="core"):
    first = 1200 if enrolled == "core" else 4500
    return {f"0{first + n}": speaker for n, speaker in enumerate(SITW_SPEAKERS[part])}


def sitw_trials(part, condition="core-core"):
    enroll, test = condition.split("-")
    return [
        (model, sitw_file(speaker, use), speaker == enrolled)
        for model, enrolled in sitw_models(part, enroll).items()
        for speaker in SITW_SPEAKERS[part]
        for use in ("tu" if test == "core" else "tum")
    ]


def conversation(path, *speakers):
    """Write turns of 2.5 s. A speaker of None is silence."""
    turns = []
    for speaker in speakers:
        sound(path, speaker or "", 2.5)
        turns.append(soundfile.read(path)[0] * bool(speaker))
    soundfile.write(path, np.concatenate(turns), RATE)


def sitw(root):
    """Each speaker has a file to enroll (e), two to test (t, u) and two with others (m, a)."""
    for part, speakers in SITW_SPEAKERS.items():
        folder, meta = root / part, []
        for speaker in speakers:
            for session, use in enumerate("etuma", 605273):
                sound(folder / sitw_file(speaker, use), speaker)
                extras = "1 codec,reverb 3 interview laughter" if use == "m" else "1+ clean 0 stage"
                meta.append(
                    f"{sitw_file(speaker, use)} {speaker} m video {session} 96 120 {extras}"
                )
            conversation(folder / sitw_file(speaker, "m"), speaker, "host")
            conversation(folder / sitw_file(speaker, "a"), "host", speaker)
        models = [f"{model} {sitw_file(each, 'e')}" for model, each in sitw_models(part).items()]
        assisted = sitw_models(part, "assist").items()
        marks = [f"{model} {sitw_file(each, 'a')} 3.500 5.000" for model, each in assisted]
        for condition in SITW_CONDITIONS:
            trials = sitw_trials(part, condition)
            keys = [f"{a} {b} {'tgt' if same else 'imp'}" for a, b, same in trials]
            text(folder / "keys" / f"{condition}.lst", keys)
        text(folder / "keys" / "meta.lst", meta)
        text(folder / "lists" / "enroll-assist.lst", marks)
        text(folder / "lists" / "enroll-core.lst", models)
        for name, uses in (("core", "tu"), ("multi", "tum")):
            files = [sitw_file(speaker, use) for speaker in speakers for use in uses]
            text(folder / "lists" / f"test-{name}.lst", files)
    return root


def musan(root):
    for kind, origin in (("music", "fma"), ("noise", "free-sound"), ("speech", "librivox")):
        sound(root / kind / origin / f"{kind}-{origin}-0000.wav", kind, 3)
        text(root / kind / origin / "ANNOTATIONS", [f"{kind}-{origin}-0000"])
    return root


def rirs(root):
    for size in ("smallroom", "mediumroom", "largeroom"):
        sound(root / "simulated_rirs" / size / "Room001" / "Room001-00001.wav", size, 0.05)
        text(root / "simulated_rirs" / size / "rir_list", ["--rir-id 00001 --room-id 001"])
    sound(root / "pointsource_noises" / "noise-free-sound-0000.wav")
    return root


def librispeech(root, subsets=tuple(LIBRISPEECH)):
    for subset in subsets:
        for speaker in LIBRISPEECH[subset]:
            for chapter in ("198", "227"):
                folder = root / subset / speaker / chapter
                for number in range(2):
                    sound(folder / f"{speaker}-{chapter}-{number:04}.flac", speaker)
                text(folder / f"{speaker}-{chapter}.trans.txt", [f"{speaker}-{chapter}-0000 HI"])
    text(root / "SPEAKERS.TXT", [";ID |SEX| SUBSET |MINUTES| NAME"])
    return root


def all_corpora(folder):
    return {
        "voxceleb1": str(voxceleb1(folder / "Vox Celeb1")),
        "voxceleb2": str(voxceleb2(folder / "VoxCeleb2")),
        "sitw": str(sitw(folder / "sitw_database.v4")),
        "musan": str(musan(folder / "musan")),
        "rirs": str(rirs(folder / "RIRS_NOISES")),
        "librispeech": str(librispeech(folder / "LibriSpeech")),
    }
