// Unpacks the timeline that `mod.rs` packed, and indexes it by track.

// In the order of `Kind` in timeline.rs.
const [
  ENVELOPE_OUT, CHUNK_OUT, ENVELOPE_AGAIN, CHUNK_AGAIN, ENVELOPE_IN, CHUNK_IN, READ, READ_AGAIN,
  CONTROL_OUT, CONTROL_IN, STATE, FAILED, RESTART, RESTORED,
  SEND_START, SEND_DONE, RECEIVE_START, MATCHED, RECEIVE_DONE, REMARK,
] = Array(20).keys();

const isAgain = (kind) => kind === ENVELOPE_AGAIN || kind === CHUNK_AGAIN || kind === READ_AGAIN;

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  let at = 0;
  const varint = () => {
    let number = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      number += (byte & 127) * scale;
      if (!(byte & 128)) return number;
    }
  };
  const column = (Type, count) => {
    const values = new Type(count);
    for (let i = 0, value = 0; i < count; i++) {
      const step = varint();
      values[i] = value += step % 2 ? -(step + 1) / 2 : step / 2;
    }
    return values;
  };
  const [tableBytes, events, messages] = [varint(), varint(), varint()];
  const data = JSON.parse(new TextDecoder().decode(bytes.subarray(at, (at += tableBytes))));
  data.time = column(Float64Array, events);
  data.track = column(Uint32Array, events);
  data.kind = column(Uint8Array, events);
  data.amount = column(Float64Array, events);
  data.message = column(Uint32Array, events);
  data.messages = {
    route: column(Uint32Array, messages),
    context: column(Uint32Array, messages),
    tagHigh: column(Uint32Array, messages),
    tagLow: column(Uint32Array, messages),
    len: column(Float64Array, messages),
  };
  index(data);
  return data;
}

// Gives each track the places of its events: all of them, its states, and its incidents.
function index(data) {
  const { tracks, track, kind, amount, time } = data;
  const counts = new Uint32Array(tracks.length);
  for (let i = 0; i < track.length; i++) counts[track[i]]++;
  tracks.forEach((it, t) => Object.assign(it, { events: new Uint32Array(counts[t]), states: [], marks: [] }));
  counts.fill(0);
  Object.assign(data, { marks: [], restarts: 0, bytesAgain: 0, framesAgain: 0 });
  for (let i = 0; i < track.length; i++) {
    const it = tracks[track[i]], k = kind[i];
    it.events[counts[track[i]]++] = i;
    if (k === STATE) it.states.push(i);
    if (k === RESTART) data.restarts++;
    if (isAgain(k)) {
      data.bytesAgain += amount[i];
      data.framesAgain++;
    }
    const failedRequest = (k === SEND_DONE || k === RECEIVE_DONE) && amount[i] > 0;
    if (k === RESTART || k === RESTORED || k === REMARK || failedRequest) {
      it.marks.push(i);
      data.marks.push(i);
    }
  }
  for (const it of tracks.filter((it) => it.rail === null)) {
    it.sends = openCounts(it.events, kind, SEND_START, SEND_DONE);
    it.receives = openCounts(it.events, kind, RECEIVE_START, RECEIVE_DONE);
  }
  data.from = data.ends.reduce((from, end) => Math.min(from, end.from), time[0] ?? Infinity);
  data.until = data.ends.reduce((until, end) => Math.max(until, end.until), time.at(-1) ?? 0);
  if (!(data.from < Infinity)) data.from = 0;
  data.until = Math.max(data.until, data.from + 1000);
}

// How many requests are open before each event, and after the last.
function openCounts(events, kind, start, done) {
  const open = new Int32Array(events.length + 1);
  let least = 0;
  for (let i = 0; i < events.length; i++) {
    open[i + 1] = open[i] + (kind[events[i]] === start) - (kind[events[i]] === done);
    least = Math.min(least, open[i + 1]);
  }
  // Some began before the trace did.
  return least < 0 ? open.map((count) => count - least) : open;
}

// The first place in a list of events that is not before `moment`.
function firstFrom(data, list, moment) {
  let low = 0, high = list.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (data.time[list[middle]] < moment) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The event of a list that is nearest to `moment`, within `reach`, among those that are `wanted`.
function nearest(data, list, moment, reach, wanted = () => true) {
  const place = firstFrom(data, list, moment);
  let best;
  for (const step of [1, -1]) {
    for (let i = step > 0 ? place : place - 1; i >= 0 && i < list.length; i += step) {
      const distance = Math.abs(data.time[list[i]] - moment);
      if (distance > reach) break;
      if (wanted(list[i])) [best, reach] = [list[i], distance];
      if (best === list[i]) break;
    }
  }
  return best;
}

function lifeOf(data, message) {
  const life = [];
  for (let i = -1; message > 0 && (i = data.message.indexOf(message, i + 1)) >= 0; ) life.push(i);
  return life;
}

function strikes(fault, track) {
  return fault.end === track.end && (fault.rail === null || fault.rail === track.rail);
}
