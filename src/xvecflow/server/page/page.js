// Names and file names only ever become text nodes, so none can be taken for markup.

const MOST_PEOPLE_SHOWN = 200;
const byId = (id) => document.getElementById(id);

let token = "";
let info = null;
let people = [];
let clips = []; // each has a file and the <audio> that plays it
let recorder = null;
let isBusy = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const isolated = (text) => element("bdi", {}, text);
const paragraph = (className, ...children) => element("p", { className }, ...children);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const show = (...children) => byId("result").replaceChildren(...children);

function table(header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

// No calibration can justify 0% or 100%.
function percent(probability) {
  if (probability < 0.001) return "<0.1%";
  return probability > 0.999 ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

async function call(route, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response;
  try {
    response = await fetch(route, { method: body ? "POST" : "GET", headers, body });
  } catch {
    throw new Error("The server does not answer, or a file cannot be read. Check both, and try again.");
  }
  if (response.status === 401) {
    byId("unlock").hidden = false;
    throw new Error(token ? "That is not this server's token." : "");
  }
  const answer = await response.json().catch(() => ({ error: `The answer was ${response.status}.` }));
  if (answer.error) throw new Error(answer.error);
  return { answer, warnings: JSON.parse(response.headers.get("Xvecflow-Warnings") ?? "[]") };
}

// Runs one thing at a time, and shows what it returns or why it failed.
async function attempt(doing, action) {
  if (isBusy) return;
  isBusy = true;
  enableActions();
  show(paragraph("", doing));
  try {
    show(...(await action()));
  } catch (error) {
    show(...(error.message ? [paragraph("error", error.message)] : []));
  }
  isBusy = false;
  enableActions();
}

function enableActions() {
  byId("actions").disabled = isBusy || recorder !== null || !clips.length;
}

// Uploads the clips, and draws each one's answer.
async function ask(route, fields, draw) {
  const sent = clips;
  const megabytes = sent.reduce((sum, clip) => sum + clip.file.size, 0) / 1e6;
  if (megabytes > info.limits.megabytes) {
    throw new Error(`That is ${megabytes.toFixed(1)} MB, and the limit is ${info.limits.megabytes} MB.`);
  }
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  for (const clip of sent) body.append("file", clip.file);
  const { answer, warnings } = await call(route, body);
  // Enrolling also warns of a recording that it could not use.
  const others = warnings.filter((warning) => !answer.some((each) => each.error && warning.includes(each.error)));
  return [
    element("h2", {}, "Answer"),
    ...answer.flatMap((each, n) => (each.error ? [paragraph("error", each.error)] : draw(each, sent[n]))),
    ...others.map((warning) => paragraph("notice", warning)),
  ];
}

function drawEnrolled(each, { file }) {
  const outcome = each.is_new ? " is enrolled as " : " was already enrolled as ";
  return [paragraph("", isolated(file.name), outcome, isolated(each.speaker), ".")];
}

function drawIdentified(each, { file }) {
  const nobody = each.decided ? "none of the enrolled people" : "no decision";
  const rows = each.candidates.map((candidate) => [
    isolated(candidate.speaker),
    candidate.score.toFixed(3),
    ...(each.calibrated ? [percent(candidate.probability)] : []),
  ]);
  if (each.calibrated) rows.push(["(none of them)", "", percent(each.probability_of_none)]);
  const terms = each.calibrated
    ? `Probabilities are at a prior of ${each.prior} that it is one of them.`
    : "The system is uncalibrated, so it decides only if you give a threshold on the score.";
  return [
    element("h3", {}, isolated(file.name), ": ", isolated(each.speaker ?? nobody)),
    table(["candidate", "score", ...(each.calibrated ? ["probability"] : [])], rows),
    paragraph("", element("small", {}, terms)),
  ];
}

function drawTurns({ speakers, turns }, { file, player }) {
  const length = turns.reduce((latest, turn) => Math.max(latest, turn.end), 0);
  const timeline = element("div", { className: "timeline" });
  const tracks = new Map();
  for (const { start, end, speaker } of turns) {
    if (!tracks.has(speaker)) {
      tracks.set(speaker, element("div", { className: "track" }));
      timeline.append(isolated(speaker), tracks.get(speaker));
    }
    const title = `${speaker}, ${start.toFixed(1)} to ${end.toFixed(1)} s`;
    const bar = element("button", { title, onclick: () => play(player, start, end) });
    bar.style.left = `${(100 * start) / length}%`;
    bar.style.width = `${(100 * (end - start)) / length}%`;
    tracks.get(speaker).append(bar);
  }
  const marks = ["0 s", `${length.toFixed(1)} s`];
  timeline.append(element("div", { className: "ruler" }, ...marks.map((text) => element("small", {}, text))));
  const rows = turns.map((turn) => [isolated(turn.speaker), turn.start.toFixed(2), turn.end.toFixed(2)]);
  return [
    element("h3", {}, isolated(file.name), `: ${counted(speakers, "speaker")}`),
    timeline,
    paragraph("", element("small", {}, "Click a turn to play it.")),
    element("details", {}, element("summary", {}, counted(turns.length, "turn")), table(["speaker", "start", "end"], rows)),
  ];
}

function play(player, start, end) {
  player.currentTime = start;
  player.ontimeupdate = () => {
    if (player.currentTime < end) return;
    player.ontimeupdate = null;
    player.pause();
  };
  player.play().catch((error) => {
    if (error.name === "NotSupportedError") byId("result").append(paragraph("error", "This browser cannot play that format."));
  });
}

async function listPeople() {
  people = (await call("people")).answer;
  const rows = people.slice(0, MOST_PEOPLE_SHOWN).map(({ name, recordings, seconds }) => [
    isolated(name),
    String(recordings),
    seconds.toFixed(1),
    element("button", { ariaLabel: `Remove ${name}`, onclick: () => remove(name) }, "Remove"),
  ]);
  const more = people.length - rows.length;
  byId("people").replaceChildren(
    rows.length ? table(["name", "recordings", "seconds", ""], rows) : paragraph("", "Nobody yet."),
    ...(more ? [paragraph("", `And ${more} more, whom 'xvecflow gallery list' shows.`)] : []),
  );
}

function remove(name) {
  if (isBusy || !confirm(`Erase ${name} from the gallery?`)) return;
  attempt("Erasing…", async () => {
    await call("remove", new URLSearchParams({ name }));
    await listPeople();
    return [paragraph("", "Erased ", isolated(name), ".")];
  });
}

function useFiles(files) {
  if (!files.length) return;
  for (const { player } of clips) URL.revokeObjectURL(player.src);
  clips = [...files].map((file) => ({
    file,
    player: element("audio", { controls: true, src: URL.createObjectURL(file) }),
  }));
  byId("clips").replaceChildren(...clips.map(({ file, player }) => element("li", {}, player, isolated(file.name))));
  if (!isBusy) show();
  enableActions();
}

async function record() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers record only on localhost or over HTTPS. Choose a file instead.");
  }
  // These filters are made for calls, and change a voice.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, channelCount: 1 };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone cannot be used (${error.message}). Allow it, or choose a file.`);
  });
  const button = byId("record");
  const started = Date.now();
  const clock = setInterval(() => {
    const seconds = Math.floor((Date.now() - started) / 1000);
    button.textContent = `Stop (${seconds} s)`;
    // A tab in the background may tick only once a second.
    if (seconds >= Math.max(1, info.limits.seconds - 2)) recorder.stop();
  }, 250);
  recorder = new MediaRecorder(stream);
  recorder.ondataavailable = ({ data }) => {
    clearInterval(clock);
    for (const track of stream.getTracks()) track.stop();
    recorder = null;
    Object.assign(button, { textContent: "Record", className: "" });
    useFiles([new File([data], "recording", { type: data.type })]);
  };
  recorder.start();
  Object.assign(button, { textContent: "Stop (0 s)", className: "recording" });
  return [];
}

async function connect() {
  info = (await call("info")).answer;
  const { megabytes, seconds } = info.limits;
  byId("served").textContent = `${info.system}, ${info.calibrated ? "calibrated" : "uncalibrated"}`;
  byId("limits").textContent = `Up to ${seconds} seconds and ${megabytes} MB at once.`;
  byId("threshold").placeholder = info.calibrated ? "automatic" : "not set";
  byId("unlock").hidden = true;
  byId("main").hidden = false;
  byId("no-gallery").hidden = Boolean(info.gallery);
  for (const each of document.querySelectorAll(".needs-gallery, #gallery")) each.hidden = !info.gallery;
  if (info.gallery) await listPeople();
  return [];
}

function onSubmit(id, doing, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    attempt(doing, action);
  };
}

onSubmit("unlock", "Connecting…", () => {
  // A header cannot hold other characters, and no token has them.
  token = byId("token").value.trim().replace(/[^!-~]/g, "?");
  return connect();
});
onSubmit("enroll", "Enrolling…", async () => {
  const drawn = await ask("enroll", { name: byId("name").value }, drawEnrolled);
  await listPeople();
  return drawn;
});
onSubmit("identify", "Identifying…", () => ask("identify", { threshold: byId("threshold").value }, drawIdentified));
onSubmit("diarize", "Finding who spoke when…", () => {
  const wantsNames = people.length && byId("names").checked;
  const naming = wantsNames ? { names: true, name_threshold: byId("threshold").value } : {};
  return ask("diarize", { speakers: byId("speakers").value, ...naming }, drawTurns);
});

byId("record").onclick = () => (recorder ? recorder.stop() : attempt("Opening the microphone…", record));
byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  useFiles(target.files);
  target.value = ""; // so that the same file can be chosen again
};
// The whole page takes a drop, since a near miss would make the browser open the file instead.
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", kind === "dragover");
    if (kind === "drop") useFiles(event.dataTransfer.files);
  });
}

attempt("Connecting…", connect);
