// Numbers and events in words.

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function scaled(number, base, units) {
  let unit = 0;
  for (; Math.abs(number) >= base && unit < units.length - 1; unit++) number /= base;
  return `${Math.abs(number) >= 100 ? Math.round(number) : +number.toPrecision(3)}\u00a0${units[unit]}`;
}

const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const rate = (bytesASecond) => scaled(bytesASecond, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
const duration = (nanos) => scaled(nanos, 1000, ["ns", "µs", "ms", "s"]);

// A moment in seconds, exact to `step` nanoseconds.
function moment(nanos, step = 1000) {
  return `${(nanos / 1e9).toFixed(Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step) + 1e-9))))} s`;
}

const stateName = (state) => state.replace("MappedOut", "mapped out").toLowerCase();

function tell(data, event) {
  const amount = data.amount[event], text = data.texts[amount];
  switch (data.kind[event]) {
    case ENVELOPE_OUT: return `envelope leaves with ${size(amount)}`;
    case ENVELOPE_AGAIN: return `envelope leaves again with ${size(amount)}`;
    case ENVELOPE_IN: return `envelope arrives with ${size(amount)}`;
    case CHUNK_OUT: return `chunk of ${size(amount)} leaves`;
    case CHUNK_AGAIN: return `chunk of ${size(amount)} leaves again`;
    case CHUNK_IN: return `chunk of ${size(amount)} lands`;
    case READ: return `read of ${size(amount)} begins`;
    case READ_AGAIN: return `read of ${size(amount)} begins again`;
    case CONTROL_OUT: return `${text} frame leaves`;
    case CONTROL_IN: return `${text} frame arrives`;
    case STATE: return `now ${stateName(text)}`;
    case FAILED: return `the driver reports: ${text}`;
    case RESTART: return `restart: ${text}`;
    case RESTORED: return "back in use";
    case SEND_START: return "send starts";
    case SEND_DONE: return text ? `send fails: ${text}` : "send completes";
    case RECEIVE_START: return "receive starts";
    case MATCHED: return "matched";
    case RECEIVE_DONE: return text ? `receive fails: ${text}` : "receive completes";
    default: return text;
  }
}

function where(data, event) {
  const track = data.tracks[data.track[event]], end = data.ends[track.end].name;
  return track.rail === null ? end : `${end}, ${track.name}`;
}

const tellFault = (fault) => `fault: ${fault.text} for ${duration(fault.until - fault.from)}`;

// The name of the colour of an event.
function hue(data, event) {
  const kind = data.kind[event];
  if (isAgain(kind)) return "again";
  if (kind === RESTORED) return "Carrying";
  if (kind === RESTART || kind === FAILED) return "fault";
  if ((kind === SEND_DONE || kind === RECEIVE_DONE) && data.amount[event] > 0) return "fault";
  if (kind === REMARK) return "ink";
  return kind <= CHUNK_OUT || kind === SEND_START || kind === SEND_DONE ? "out" : "in";
}
