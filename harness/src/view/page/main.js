// The pointer, the keys and the address, which holds the view so that it can be shared.

function start(data) {
  const chart = new Chart(data), lanes = $("lanes");
  let chosen = 0, waiting = false, remembering;

  function redraw() {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      chart.draw();
      lanes.dataset.view = `${Math.round(chart.from)},${Math.round(chart.until)},${chosen}`;
      clearTimeout(remembering);
      remembering = setTimeout(() => history.replaceState(null, "", `#${lanes.dataset.view}`), 300);
    });
  }

  function focus(from, until, track) {
    const span = Math.min(data.until - data.from, Math.max(1000, until - from));
    chart.from = Math.max(data.from, Math.min(data.until - span, (from + until - span) / 2));
    chart.until = chart.from + span;
    const scroller = $("scroller");
    if (track) scroller.scrollTop = Math.min(track.top, Math.max(scroller.scrollTop, track.top + track.height - chart.height));
    redraw();
  }

  function choose(message) {
    chosen = message;
    chart.life = lifeOf(data, message);
    showLife(data, message, chart.life, { focus, choose });
    redraw();
  }

  const shift = (nanos) => focus(chart.from + nanos, chart.until + nanos);
  const pixel = () => (chart.until - chart.from) / chart.plot;
  function zoom(factor, about = (chart.from + chart.until) / 2) {
    factor = Math.max(factor, 1000 / (chart.until - chart.from));
    focus(about + (chart.from - about) * factor, about + (chart.until - about) * factor);
  }

  // Calls `moved` while the pointer is dragged over `canvas`, or else `clicked`.
  function onDrag(canvas, moved, clicked) {
    canvas.onpointerdown = (down) => {
      if (down.button !== 0) return;
      let dragged = false;
      const drag = (move) => {
        dragged ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) > 3;
        if (dragged) moved(down, move, before);
      };
      const before = { from: chart.from, until: chart.until, scroll: $("scroller").scrollTop };
      canvas.setPointerCapture(down.pointerId);
      canvas.addEventListener("pointermove", drag);
      canvas.onlostpointercapture = () => canvas.removeEventListener("pointermove", drag);
      canvas.onpointerup = () => dragged || clicked(down);
    };
  }

  const yOf = (pointer) => pointer.clientY - lanes.getBoundingClientRect().top;

  // The event of a message under the pointer. Frames sent again are rare, and so come first.
  function messageEventAt(pointer) {
    const events = chart.trackAt(yOf(pointer))?.events ?? [], time = chart.timeAt(pointer.clientX);
    const find = (pixels, wanted) => nearest(data, events, time, pixels * pixel(), (it) => data.message[it] && wanted(it));
    return pointer.clientX < LABELS ? undefined : find(4, (it) => isAgain(data.kind[it])) ?? find(12, () => true);
  }

  onDrag(lanes, (down, move, before) => {
    const nanos = (down.clientX - move.clientX) * pixel();
    $("scroller").scrollTop = before.scroll + down.clientY - move.clientY;
    focus(before.from + nanos, before.until + nanos);
  }, (down) => choose(data.message[messageEventAt(down)] ?? 0));

  const overall = (pointer) => chart.timeAt(pointer.clientX, data.from, data.until);
  onDrag($("overview"), (down, move) => focus(...[overall(down), overall(move)].sort((a, b) => a - b)),
    (down) => shift(overall(down) - (chart.from + chart.until) / 2));

  // Over the labels the wheel scrolls, as usual.
  lanes.addEventListener("wheel", (wheel) => {
    if (wheel.clientX < LABELS) return;
    wheel.preventDefault();
    const unit = wheel.deltaMode ? 30 : 1;
    if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) shift(wheel.deltaX * unit * pixel());
    else zoom(Math.exp((wheel.deltaY * unit) / (wheel.ctrlKey ? 100 : 300)), chart.timeAt(wheel.clientX));
  }, { passive: false });

  function tipAt(pointer) {
    const track = chart.trackAt(yOf(pointer)), time = chart.timeAt(pointer.clientX);
    if (!track?.bins || pointer.buttons) return [];
    if (pointer.clientX < LABELS) return [track.name, track.detail];
    const bin = Math.floor((pointer.clientX - LABELS) / BIN), [up, down] = [track.bins.up[bin] ?? 0, track.bins.down[bin] ?? 0];
    const state = data.texts[data.amount[track.states[firstFrom(data, track.states, time) - 1]]];
    const event = nearest(data, track.marks, time, 5 * pixel()) ?? nearest(data, track.events, time, 4 * pixel());
    return [
      moment(time, Math.max(1, pixel())) + (state ? `: ${stateName(state)}` : ""),
      track.rail === null ? `${count(up, "send")} and ${count(down, "receive")} open` : `${rate(Math.round(up))} out, ${rate(Math.round(down))} in`,
      ...data.faults.filter((it) => strikes(it, track) && it.from <= time && time <= it.until + 3 * pixel()).map(tellFault),
      ...(event === undefined ? [] : [tell(data, event)]),
    ];
  }

  lanes.onpointermove = (pointer) => {
    const tip = Object.assign($("tip"), { textContent: tipAt(pointer).join("\n") });
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${Math.min(pointer.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  };
  lanes.onpointerleave = () => ($("tip").hidden = true);

  const keys = {
    "+": ($("in").onclick = () => zoom(0.5)),
    "=": () => zoom(0.5),
    "-": ($("out").onclick = () => zoom(2)),
    0: ($("all").onclick = () => focus(data.from, data.until)),
    ArrowLeft: () => shift(-100 * pixel()),
    ArrowRight: () => shift(100 * pixel()),
    Escape: () => choose(0),
  };
  onkeydown = (key) => key.ctrlKey || key.metaKey || key.altKey || keys[key.key]?.();

  function restore() {
    const [from, until, message] = location.hash.slice(1).split(",").map(Number);
    if (from < until) focus(from, until);
    choose(message || 0);
  }
  const relayout = () => redraw(chart.measure());
  onhashchange = restore;
  $("scroller").onscroll = redraw;
  new ResizeObserver(relayout).observe($("scroller"));
  matchMedia("(prefers-color-scheme: dark)").onchange = relayout;
  showSummary(data);
  showIncidents(data, { focus, choose });
  restore();
}

unpack($("data").textContent).then(start).catch((error) => {
  $("summary").textContent = `This page cannot be shown: ${error}`;
  throw error;
});
