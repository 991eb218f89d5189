// Draws the overview, the axis and the lanes. The work is in proportion to what is in view.

const LABELS = 200, END_HEIGHT = 50, STRIP = 13, BIN = 3;

class Chart {
  constructor(data) {
    this.data = data;
    this.from = data.from;
    this.until = data.until;
    this.life = [];
    this.order = data.tracks.toSorted((a, b) => data.ends[a.end].from - data.ends[b.end].from || a.end - b.end);
    this.measure();
  }

  // Lays the lanes out for the window's size and colours.
  measure() {
    const style = getComputedStyle(document.body), colours = {};
    this.colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`) || "gray");
    const { clientWidth, clientHeight } = $("scroller");
    [this.width, this.height] = [Math.max(clientWidth, LABELS + 50), clientHeight];
    this.plot = this.width - LABELS - 10;
    const ends = this.data.ends.length, links = this.order.length - ends;
    const linkHeight = Math.max(62, Math.min(150, Math.floor((clientHeight - ends * END_HEIGHT) / links)));
    let top = 0;
    for (const track of this.order) {
      Object.assign(track, { top, height: track.rail === null ? END_HEIGHT : linkHeight });
      top += track.height;
    }
    $("extent").style.height = `${Math.max(0, top - clientHeight)}px`;
    this.activity = null;
  }

  x(time) {
    const x = ((time - this.from) / (this.until - this.from)) * this.plot;
    return LABELS + Math.max(-1e6, Math.min(1e6, x));
  }

  timeAt(x, from = this.from, until = this.until) {
    return from + ((x - LABELS) / this.plot) * (until - from);
  }

  trackAt(y) {
    return this.order.find((track) => y + $("scroller").scrollTop < track.top + track.height);
  }

  begin(id, height) {
    const canvas = $(id), scale = devicePixelRatio;
    Object.assign(canvas, { width: this.width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${this.width}px`, height: `${height}px` });
    this.pen = canvas.getContext("2d");
    this.pen.scale(scale, scale);
    this.pen.textBaseline = "middle";
  }

  box(colour, x, y, width, height, alpha = 1) {
    Object.assign(this.pen, { fillStyle: this.colour(colour), globalAlpha: alpha });
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  // Writes as much of `text` as fits in `room`.
  write(colour, text, x, y, room, font = "11px", align = "left") {
    Object.assign(this.pen, { fillStyle: this.colour(colour), font: `${font} system-ui, sans-serif`, textAlign: align });
    let shown = text.slice(0, 200);
    while (shown.length > 1 && this.pen.measureText(shown).width > room) shown = `${shown.slice(0, -2)}…`;
    if (shown.length > 3 || shown === text) this.pen.fillText(shown, x, y);
  }

  draw() {
    this.drawOverview();
    const ticks = this.drawAxis();
    this.begin("lanes", this.height);
    const scroll = $("scroller").scrollTop;
    this.pen.translate(0, -scroll);
    const shown = this.order.filter((it) => it.top + it.height > scroll && it.top < scroll + this.height);
    for (const track of shown) track.bins = track.rail === null ? this.binRequests(track) : this.binFrames(track);
    // All links share one scale, so that they can be compared.
    const peak = Math.max(0, ...shown.filter((it) => it.rail !== null).map((it) => it.bins.peak));
    for (const track of shown) {
      const { top, height } = track, own = track.rail === null;
      if (own) this.box("band", 0, top, this.width, height);
      this.box("rule", 0, top + height - 1, this.width, 1);
      const indent = own ? 12 : 22, room = LABELS - indent - 6;
      this.write("ink", track.name, indent, top + 14, room, own ? "600 13px" : "12px");
      this.write("faint", track.detail + (own ? `, up to ${track.bins.peak}` : ""), indent, top + 31, room);
      if (!own && track.bins.peak > 0) this.write("faint", `peak ${rate(track.bins.peak)}`, indent, top + 46, room);
    }
    this.pen.beginPath();
    this.pen.rect(LABELS, scroll, this.plot, this.height);
    this.pen.clip();
    for (const tick of ticks) this.box("rule", Math.round(this.x(tick)), scroll, 1, this.height, 0.6);
    for (const track of shown) {
      if (track.rail === null) {
        this.drawBins(track.bins, track.top + 4, track.height - 9, track.bins.peak, 0.45);
      } else {
        this.drawStates(track);
        this.drawBins(track.bins, track.top + STRIP + 7, track.height - STRIP - 11, peak, 0.9);
      }
      this.drawFaults(track);
      this.drawMarks(track);
    }
    this.drawLife();
  }

  // The places in a list of the events in view.
  inView(list) {
    return [firstFrom(this.data, list, this.from), firstFrom(this.data, list, this.until + 1)];
  }

  newBins() {
    const length = Math.floor(this.plot / BIN) + 1, column = () => new Float64Array(length);
    const span = ((this.until - this.from) / this.plot) * BIN;
    return { length, span, up: column(), down: column(), again: column(), control: column(), peak: 0 };
  }

  // Bytes a second, out and in.
  binFrames({ events }) {
    const { time, kind, amount } = this.data, bins = this.newBins(), { from } = this;
    const { up, down, again, control, span } = bins;
    const [first, last] = this.inView(events);
    for (let i = first; i < last; i++) {
      const event = events[i], k = kind[event], bin = Math.floor((time[event] - from) / span);
      // An empty message is drawn too.
      const flow = (Math.max(amount[event], 1e-9) * 1e9) / span;
      if (k <= CHUNK_AGAIN) up[bin] += flow;
      else if (k <= CHUNK_IN) down[bin] += flow;
      else if (k === CONTROL_OUT || k === CONTROL_IN) control[bin] = 1;
      if (isAgain(k)) again[bin] += flow;
    }
    bins.peak = Math.max(...up, ...down);
    return bins;
  }

  // The most sends and receives that are open.
  binRequests({ events, sends, receives, end }) {
    const bins = this.newBins(), { time } = this.data, { from, until } = this.data.ends[end];
    let [i] = this.inView(events);
    for (let bin = 0; bin < bins.length; bin++) {
      const stop = this.from + (bin + 1) * bins.span;
      if (stop < from || stop - bins.span > until) continue;
      let up = sends[i], down = receives[i];
      while (i < events.length && time[events[i]] < stop) {
        i++;
        up = Math.max(up, sends[i]);
        down = Math.max(down, receives[i]);
      }
      [bins.up[bin], bins.down[bin]] = [up, down];
    }
    bins.peak = Math.max(...bins.up, ...bins.down);
    return bins;
  }

  // Out goes up from a line and in goes down. The line lies so that each has the room that it needs.
  drawBins({ up, down, again, control, length }, top, height, peak, alpha) {
    const [high, low] = [Math.max(...up), Math.max(...down)];
    const scale = height / Math.max(peak, high + low, 1e-9), bar = (value) => (value > 0 ? Math.max(2, value * scale) : 0);
    const line = Math.round(top + height - bar(low));
    for (let bin = 0; bin < length; bin++) {
      const x = LABELS + bin * BIN;
      if (control[bin]) this.box("faint", x + 1, line - 1, 1, 3, 0.7);
      if (up[bin]) this.box("out", x, line - bar(up[bin]), BIN, bar(up[bin]), alpha);
      if (down[bin]) this.box("in", x, line, BIN, bar(down[bin]), alpha);
      if (again[bin]) {
        const tall = Math.min(height, Math.max(12, bar(again[bin])));
        this.box("again", x, Math.max(top, line - tall), BIN, tall);
      }
    }
  }

  drawStates({ states, top, end }) {
    const { time, amount, texts, ends } = this.data;
    const [first, last] = this.inView(states);
    for (let i = Math.max(0, first - 1); i < last; i++) {
      const state = texts[amount[states[i]]], left = Math.max(LABELS, this.x(time[states[i]]));
      const width = this.x(time[states[i + 1]] ?? ends[end].until) - left;
      this.box(state, left, top + 3, Math.max(0.5, width), STRIP);
      const ink = ["Carrying", "Up", "Fencing", "MappedOut"].includes(state) ? "paper" : ["Stalled", "Probation"].includes(state) ? "dark" : "ink";
      if (width > 58) this.write(ink, stateName(state), left + 4, top + 10, width - 6, "10px");
    }
  }

  drawFaults(track) {
    let free = 0;
    for (const fault of this.data.faults) {
      if (!strikes(fault, track) || fault.until < this.from || fault.from > this.until) continue;
      const left = Math.max(LABELS - 2, this.x(fault.from)), width = Math.max(2, this.x(fault.until) - left);
      const top = track.top + (track.rail === null ? 0 : STRIP + 3), height = track.top + track.height - 1 - top;
      this.box("fault", left, top, width, height, 0.13);
      this.box("fault", left, top, 2, height);
      if (left >= free) this.write("fault", fault.text, left + 6, top + 10, 160, "600 11px");
      if (left >= free) free = left + 12 + Math.min(160, this.pen.measureText(fault.text).width);
    }
  }

  drawMarks({ marks, top, height }) {
    const [first, last] = this.inView(marks);
    let drawn;
    for (let i = first; i < last; i++) {
      const x = Math.round(this.x(this.data.time[marks[i]])), colour = hue(this.data, marks[i]);
      if (drawn === (drawn = x + colour)) continue;
      this.box(colour, x, top, 1, height - 1);
      this.pen.beginPath();
      for (const [dx, dy] of [[-4.5, 0], [5.5, 0], [0.5, -8]]) this.pen.lineTo(x + dx, top + height - 1 + dy);
      this.pen.fill();
    }
  }

  // A dot for each event of the chosen message, and a line through its envelope's.
  drawLife() {
    const { time, kind, track, tracks } = this.data, { pen } = this;
    const place = (event) => [this.x(time[event]), tracks[track[event]].top + tracks[track[event]].height * 0.6];
    const isBulk = (k) => k === CHUNK_OUT || k === CHUNK_IN || k === READ;
    Object.assign(pen, { strokeStyle: this.colour("chosen"), lineWidth: 1.5 });
    pen.beginPath();
    for (const event of this.life) {
      if (!isBulk(kind[event]) && ![RECEIVE_START, SEND_DONE].includes(kind[event])) pen.lineTo(...place(event));
    }
    pen.stroke();
    const drawn = new Set();
    for (const event of this.life) {
      const [x, y] = place(event), spot = `${Math.round(x)} ${y} ${kind[event]}`;
      if (drawn.has(spot) || !drawn.add(spot)) continue;
      pen.fillStyle = this.colour(isAgain(kind[event]) ? "again" : "paper");
      pen.beginPath();
      pen.arc(x, y, isBulk(kind[event]) ? 2.5 : 4.5, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
  }

  // Returns the times of its ticks.
  drawAxis() {
    this.begin("axis", 22);
    const least = ((this.until - this.from) / this.plot) * 110, power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * power >= least) * power);
    const first = Math.ceil(this.from / step);
    const ticks = Array.from({ length: Math.floor(this.until / step) - first + 1 }, (_, i) => (first + i) * step);
    this.write("faint", `${duration(this.until - this.from)} in view`, 12, 11, LABELS - 18);
    for (const tick of ticks) {
      this.box("rule", Math.round(this.x(tick)), 4, 1, 18);
      if (this.x(tick) < this.width - 85) this.write("faint", moment(tick, step), this.x(tick) + 4, 11, 105);
    }
    this.box("rule", 0, 21, this.width, 1);
    return ticks;
  }

  // How busy the whole run is, with its incidents, and the part in view.
  drawOverview() {
    const { from, until, time, marks, faults } = this.data;
    const x = (moment) => Math.floor(((moment - from) / (until - from)) * this.plot);
    if (!this.activity) {
      this.activity = { counts: new Uint32Array(this.plot + 1), marks: new Map() };
      for (let i = 0; i < time.length; i++) this.activity.counts[x(time[i])]++;
      for (const mark of marks) this.activity.marks.set(x(time[mark]), hue(this.data, mark));
      for (const fault of faults) this.activity.marks.set(Math.max(0, x(fault.from)), "fault");
    }
    this.begin("overview", 34);
    this.write("faint", `${duration(until - from)} in all`, 12, 18, LABELS - 18);
    this.box("band", LABELS, 4, this.plot, 28);
    const most = Math.sqrt(Math.max(1, ...this.activity.counts));
    this.activity.counts.forEach((events, at) => {
      const height = Math.ceil((Math.sqrt(events) / most) * 22);
      if (events) this.box("faint", LABELS + at, 32 - height, 1, height, 0.5);
    });
    this.activity.marks.forEach((colour, at) => this.box(colour, LABELS + at, 4, 2, 7));
    const left = LABELS + x(this.from), width = Math.max(2, x(this.until) - x(this.from));
    this.box("out", left, 4, width, 28, 0.15);
    for (const edge of [left, left + width - 1]) this.box("out", edge, 4, 1, 28);
  }
}
