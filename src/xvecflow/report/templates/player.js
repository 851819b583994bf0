"use strict";

// The audio's clock runs ahead of the recording's by this much.
const LEAD_IN = Number(document.body.dataset.leadIn);
const TICK_SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400];
const TICK_PIXELS = 64;
const MOST_PIXELS_PER_SECOND = 200;

function clock(seconds) {
  const text = new Date(1000 * seconds).toISOString().slice(11, seconds % 1 ? 21 : 19);
  return text.replace(/^0(0:0?)?/, "");
}

function decoded(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return bytes;
}

class Player {
  constructor(section) {
    this.section = section;
    this.audio = section.querySelector("audio");
    this.stretch = null;
    this.audio.addEventListener("play", () => {
      for (const other of document.querySelectorAll("audio")) if (other !== this.audio) other.pause();
    });
    this.audio.addEventListener("seeking", () => {
      // Whoever seeks by hand wants to listen on.
      if (this.stretch && Math.abs(this.time - this.stretch.start) > 0.2) this.stretch = null;
    });
    // timeupdate comes only four times a second, so a timer finds the end of a turn.
    for (const name of ["playing", "ratechange", "timeupdate"]) {
      this.audio.addEventListener(name, () => this.stopAtEnd());
    }
    this.audio.addEventListener("error", () => (section.querySelector(".notice").hidden = false));
    // Browsers limit how many players are loaded at once.
    const loadIfNear = (seen) => seen.some((each) => each.isIntersecting) && this.load();
    new IntersectionObserver(loadIfNear, { rootMargin: "300% 0px" }).observe(section);
  }

  get time() {
    return Math.max(0, this.audio.currentTime - LEAD_IN);
  }

  load() {
    if (this.audio.src) return;
    const pieces = [...this.section.querySelectorAll("script")];
    const parts = pieces.map((piece) => decoded(piece.textContent));
    this.audio.src = URL.createObjectURL(new Blob(parts, { type: "audio/mpeg" }));
    for (const piece of pieces) piece.remove();
  }

  play(start, end = Infinity) {
    this.load();
    this.stretch = { start, end };
    const seek = () => (this.audio.currentTime = start + LEAD_IN);
    if (this.audio.readyState) seek();
    else this.audio.addEventListener("loadedmetadata", seek, { once: true });
    // It is rejected when a pause comes first. Real faults arrive as error events.
    this.audio.play().catch(() => {});
  }

  stopAtEnd() {
    clearTimeout(this.timer);
    if (!this.stretch || this.audio.paused || this.audio.seeking) return;
    const left = (this.stretch.end - this.time) / this.audio.playbackRate;
    if (left > 0.005) {
      this.timer = setTimeout(() => this.stopAtEnd(), 1000 * Math.min(left, 1));
    } else {
      this.audio.pause();
      this.stretch = null;
    }
  }
}

class Timeline {
  constructor(section, player) {
    this.section = section;
    this.player = player;
    this.seconds = Number(section.dataset.seconds);
    this.zoom = 1;
    for (const name of ["view", "track", "ruler", "playhead", "turns"]) {
      this[name] = section.querySelector(`.${name}`);
    }
    section.addEventListener("click", (event) => {
      const button = event.target.closest("button");
      if (button?.dataset.zoom) this.zoomBy(Number(button.dataset.zoom));
      else if (button) this.choose(button);
    });
    this.ruler.addEventListener("click", (event) => {
      this.mark([]);
      player.play((event.clientX - this.track.getBoundingClientRect().left) / this.pixelsPerSecond);
    });
    this.view.addEventListener("scroll", () => this.drawRuler());
    new ResizeObserver(() => this.draw()).observe(this.view);
    for (const name of ["play", "seeking"]) player.audio.addEventListener(name, () => this.follow());
    section.querySelectorAll("[role=toolbar]").forEach(moveByArrows);
  }

  get pixelsPerSecond() {
    return (this.zoom * this.view.clientWidth) / this.seconds;
  }

  isShown(time) {
    const left = time * this.pixelsPerSecond - this.view.scrollLeft;
    return left >= 0 && left <= this.view.clientWidth;
  }

  reveal(time) {
    if (this.isShown(time)) return;
    this.view.scrollLeft = time * this.pixelsPerSecond - this.view.clientWidth / 10;
  }

  choose(button) {
    const { start, end } = button.dataset;
    const same = [...this.section.querySelectorAll(`[data-start="${start}"][data-end="${end}"]`)];
    this.mark(same);
    if (!this.turns.contains(button)) {
      // scrollIntoView would move the whole page too.
      const top = (element) => element.getBoundingClientRect().top;
      this.turns.scrollTop += top(same.at(-1)) - top(this.turns) - this.turns.clientHeight / 3;
    }
    this.reveal(Number(start));
    this.player.play(Number(start), Number(end));
  }

  mark(buttons) {
    for (const each of this.section.querySelectorAll(".chosen")) each.classList.remove("chosen");
    for (const each of buttons) each.classList.add("chosen");
  }

  // Around the playhead if it is in sight, and otherwise around the middle.
  zoomBy(factor) {
    const { clientWidth, scrollLeft } = this.view;
    const middle = (scrollLeft + clientWidth / 2) / this.pixelsPerSecond;
    const centre = this.isShown(this.player.time) ? this.player.time : middle;
    const most = (MOST_PIXELS_PER_SECOND * this.seconds) / clientWidth;
    this.zoom = Math.max(1, Math.min(this.zoom * factor, most));
    this.track.style.width = `${100 * this.zoom}%`;
    this.view.scrollLeft = centre * this.pixelsPerSecond - clientWidth / 2;
    this.draw();
  }

  // The view keeps up with the playhead, unless the reader has scrolled away from it.
  follow(wasShown = true) {
    cancelAnimationFrame(this.frame);
    if (wasShown) this.reveal(this.player.time);
    this.drawPlayhead();
    const time = this.player.time;
    if (!this.player.audio.paused) {
      this.frame = requestAnimationFrame(() => this.follow(this.isShown(time)));
    }
  }

  draw() {
    this.drawRuler();
    this.drawPlayhead();
  }

  drawPlayhead() {
    this.playhead.style.transform = `translateX(${this.player.time * this.pixelsPerSecond}px)`;
  }

  // Only the ticks in sight: hours at full zoom would have tens of thousands.
  drawRuler() {
    const scale = this.pixelsPerSecond;
    const step = TICK_SECONDS.find((each) => each * scale >= TICK_PIXELS) ?? TICK_SECONDS.at(-1);
    const first = Math.floor(Math.max(0, this.view.scrollLeft) / scale / step) * step;
    const last = (this.view.scrollLeft + this.view.clientWidth) / scale;
    const ticks = [];
    for (let time = first; time < last && (this.seconds - time) * scale > 45; time += step) {
      const tick = document.createElement("span");
      tick.style.left = `${time * scale}px`;
      tick.textContent = clock(time);
      ticks.push(tick);
    }
    this.ruler.replaceChildren(...ticks);
  }
}

// A group of turns is one stop for the Tab key.
function moveByArrows(group) {
  const buttons = [...group.querySelectorAll("button")];
  const steps = {
    ArrowLeft: -1, ArrowUp: -1, PageUp: -20, Home: -Infinity,
    ArrowRight: 1, ArrowDown: 1, PageDown: 20, End: Infinity,
  };
  let current = 0;
  group.addEventListener("focusin", (event) => {
    if (!buttons.includes(event.target)) return;
    buttons[current].tabIndex = -1;
    current = buttons.indexOf(event.target);
    buttons[current].tabIndex = 0;
  });
  group.addEventListener("keydown", (event) => {
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    buttons[Math.max(0, Math.min(current + steps[event.key], buttons.length - 1))].focus();
  });
}

for (const section of document.querySelectorAll(".recording")) {
  const player = new Player(section);
  if (section.querySelector(".timeline")) new Timeline(section, player);
}
