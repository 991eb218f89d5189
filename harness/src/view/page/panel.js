// The text beside the chart. Whatever comes from a trace is set as text, never as markup.

const $ = (id) => document.getElementById(id);

// A longer list shows this many entries at a time.
const PAGE = 200;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function entry(time, text, place, colour, onclick) {
  const button = element("button", { onclick }, element("time", {}, time), element("span", {}, text, element("small", {}, place)));
  button.style.setProperty("--mark", `var(--${colour})`);
  return element("li", {}, button);
}

function fill(list, items, make, from = 0) {
  list.append(...items.slice(from, from + PAGE).map(make));
  const left = items.length - from - PAGE;
  if (left <= 0) return;
  const more = entry("", `${left.toLocaleString("en")} more…`, "", "rule", () => {
    more.remove();
    fill(list, items, make, from + PAGE);
  });
  list.append(more);
}

function showSummary(data) {
  const parts = [count(data.ends.length, "end"), count(data.messages.len.length, "message"), count(data.time.length, "event")];
  if (data.faults.length) parts.push(count(data.faults.length, "fault"));
  parts.push(count(data.restarts, "restart"), `${size(data.bytesAgain)} in ${count(data.framesAgain, "frame")} sent again`);
  $("summary").textContent = parts.join(" · ");
  fill($("warnings"), data.warnings.slice(0, PAGE), (warning) => element("li", {}, warning));

  const states = new Set(data.tracks.flatMap((track) => track.states.map((event) => data.texts[data.amount[event]])));
  const keys = [["out", "out, sends"], ["in", "in, receives"], ["again", "sent again"], ["fault", "fault, ▲ restart"]];
  for (const [colour, text] of keys.concat([...states].map((state) => [state, stateName(state)]))) {
    const swatch = element("i", { className: "swatch" });
    swatch.style.background = `var(--${colour})`;
    $("legend").append(element("span", {}, swatch, text));
  }
}

// Faults, restarts, returns, failures, and the first frame sent again after each restart.
function showIncidents(data, { focus, choose }) {
  const incidents = data.faults.map((fault) => ({ time: fault.from, fault }));
  for (const event of data.marks) incidents.push({ time: data.time[event], event });
  const told = new Set();
  for (let event = 0; event < data.kind.length; event++) {
    const kind = data.kind[event];
    if (kind === RESTART) told.delete(data.tracks[data.track[event]].end);
    if (isAgain(kind) && told.size < told.add(data.tracks[data.track[event]].end).size) {
      incidents.push({ time: data.time[event], event });
    }
  }
  incidents.sort((a, b) => a.time - b.time);
  fill($("incidents"), incidents, ({ time, fault, event }) => {
    if (fault) {
      const track = data.tracks.find((it) => strikes(fault, it));
      const place = data.ends[fault.end].name + (fault.rail === null || !track ? "" : `, ${track.name}`);
      return entry(moment(time, 1e5), tellFault(fault), place, "fault", () => focus(time - 1e7, time + 3e7, track));
    }
    return entry(moment(time, 1e5), tell(data, event), where(data, event), hue(data, event), () => {
      if (data.message[event]) choose(data.message[event]);
      focus(time - 2e7, time + 2e7, data.tracks[data.track[event]]);
    });
  });
  if (!incidents.length) $("incidents").append(element("li", { className: "hint" }, "None."));
}

function showLife(data, message, life, { focus, choose }) {
  $("life").hidden = !life.length;
  $("life").replaceChildren();
  if (!life.length) return;
  const { route, context, tagHigh, tagLow, len } = data.messages, m = message - 1;
  const tag = ((BigInt(tagHigh[m]) << 32n) | BigInt(tagLow[m])).toString(16);
  const [began, ended] = [data.time[life[0]], data.time[life.at(-1)]], margin = (ended - began) / 10 + 1000;
  const button = (text, title, onclick) => element("button", { title, onclick }, text);
  const buttons = element("nav", {},
    button("‹", "The previous message", () => choose(Math.max(1, message - 1))),
    button("›", "The next message", () => choose(Math.min(len.length, message + 1))),
    button("Fit", "Zoom to this message", () => focus(began - margin, ended + margin)),
    button("×", "Close (Escape)", () => choose(0)));
  const steps = element("ol");
  $("life").append(
    element("h2", {}, `Message of ${size(len[m])}`, buttons),
    element("p", {}, data.routes[route[m]].join(" → ")),
    element("p", { className: "hint" }, `context ${context[m]}, tag 0x${tag}; ${duration(ended - began)} from ${moment(began)}`),
    steps);

  // Until something else happens, chunks of one kind on one link make one entry.
  const runs = [];
  let open = new Map();
  for (const event of life) {
    const kind = data.kind[event], key = `${kind} ${data.track[event]}`;
    const isChunk = kind <= READ_AGAIN && ![ENVELOPE_OUT, ENVELOPE_AGAIN, ENVELOPE_IN].includes(kind);
    if (!isChunk || (isAgain(kind) && !open.has(key))) open = new Map();
    if (!open.has(key)) runs.push(open.set(key, { event, frames: 0, bytes: 0 }).get(key));
    open.get(key).frames++;
    open.get(key).bytes += data.amount[event];
  }
  fill(steps, runs, ({ event, frames, bytes }) => {
    const text = tell(data, event) + (frames > 1 ? `, and ${frames - 1} more: ${size(bytes)} in all` : "");
    const time = data.time[event];
    return entry(`+${duration(time - began)}`, text, where(data, event), hue(data, event), () =>
      focus(time - margin, time + margin, data.tracks[data.track[event]]));
  });
  $("life").scrollIntoView({ block: "nearest" });
}
