// Draws the timeline. A frame costs a few searches for each pixel, however many slices there are.
(async () => {
  "use strict";
  const LABELS = 170, AXIS = 22, ROW = 16, HEIGHT = 340;
  const data = JSON.parse(document.getElementById("data").textContent);
  const frame = document.getElementById("timeline"), status = document.getElementById("status");
  const canvas = frame.firstElementChild, pen = canvas.getContext("2d");
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name);
  let left = 0, right = data.end || 1;

  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Float64Array(await new Response(stream).arrayBuffer());
  }

  // Gives each track its slices in microseconds, and the work done before each.
  function distribute(columns) {
    const total = columns.length / 3;
    let first = 0;
    for (const track of data.tracks) {
      const column = (n) => columns.subarray(n * total + first, n * total + first + track.count);
      Object.assign(track, { starts: column(0), lengths: column(1), sites: column(2), colour: colour(track.pipe) });
      track.workBefore = new Float64Array(track.count + 1);
      for (let i = 0, ticks = 0; i < track.count; i++) {
        track.starts[i] = (ticks += track.starts[i]) / data.ticksPerUs;
        track.lengths[i] /= data.ticksPerUs;
        track.workBefore[i + 1] = track.workBefore[i] + (data.sites[track.sites[i]].works ? track.lengths[i] : 0);
      }
      first += track.count;
    }
    return total;
  }

  // The last slice that starts by `time`, or -1.
  function sliceAt(track, time) {
    let low = 0, high = track.count;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (track.starts[middle] <= time) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  function workUntil(track, time) {
    const i = sliceAt(track, time);
    return i < 0 ? 0 : Math.min(track.workBefore[i] + time - track.starts[i], track.workBefore[i + 1]);
  }

  const width = () => frame.clientWidth - LABELS;
  const xOf = (time) => LABELS + ((time - left) / (right - left)) * width();
  const timeOf = (x) => left + ((x - LABELS) / width()) * (right - left);

  function drawSlices(track, y, first, last) {
    for (let i = first; i <= last; i++) {
      const site = data.sites[track.sites[i]];
      const from = Math.max(xOf(track.starts[i]), LABELS);
      const size = Math.min(xOf(track.starts[i] + track.lengths[i]), frame.clientWidth) - from;
      if (size <= 0) continue;
      pen.fillStyle = site.works ? track.colour : waitColour;
      pen.fillRect(from, y + (site.works ? 1 : 6), size > 4 ? size - 1 : size, ROW - (site.works ? 2 : 12));
      if (site.works && size > 7 * site.name.length + 6) {
        pen.fillStyle = "#fff";
        pen.fillText(site.name, from + 3, y + ROW - 4);
      }
    }
  }

  // Where slices are finer than pixels, a column's height is the share of its time that the pipe works.
  function drawShares(track, y) {
    const step = (right - left) / width();
    pen.fillStyle = track.colour;
    for (let x = 0, before = workUntil(track, left); x < width(); x++) {
      const after = workUntil(track, left + (x + 1) * step), height = ((after - before) / step) * (ROW - 2);
      pen.fillRect(LABELS + x, y + ROW - 1 - height, 1, height);
      before = after;
    }
  }

  function drawTrack(number, y) {
    const track = data.tracks[number];
    pen.fillStyle = colour("ink");
    pen.fillText(track.title, LABELS - 52, y + ROW - 4);
    if (number === 0 || data.tracks[number - 1].core !== track.core) {
      pen.fillText(track.core, 4, y + ROW - 4);
      pen.fillStyle = colour("rule");
      pen.fillRect(0, y, frame.clientWidth, 1);
    }
    const first = Math.max(sliceAt(track, left), 0), last = sliceAt(track, right);
    if (last - first < width() / 2) drawSlices(track, y, first, last);
    else drawShares(track, y);
  }

  function drawAxis(height) {
    const rough = (right - left) / 8, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
    pen.clearRect(0, 0, frame.clientWidth, AXIS);
    pen.fillStyle = colour("faint");
    for (let tick = Math.ceil(left / step); tick * step <= right; tick++) {
      pen.fillRect(xOf(tick * step), 4, 1, AXIS - 4);
      pen.fillText(`${+(tick * step).toPrecision(10)} us`, xOf(tick * step) + 4, 14);
    }
    for (const end of data.launches.slice(0, -1)) if (end > left) pen.fillRect(xOf(end), AXIS, 1, height);
  }

  function draw() {
    const whole = AXIS + data.tracks.length * ROW, height = Math.min(whole, HEIGHT);
    canvas.style.height = height + "px";
    frame.lastElementChild.style.height = whole - height + "px";
    canvas.width = frame.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const first = Math.floor(frame.scrollTop / ROW), last = Math.min(first + height / ROW, data.tracks.length);
    for (let number = first; number < last; number++) drawTrack(number, AXIS + number * ROW - frame.scrollTop);
    drawAxis(height);
  }

  function show(from, span) {
    span = Math.min(Math.max(span, 0.005), data.end || 1);
    left = Math.max(Math.min(from, data.end - span), 0);
    right = left + span;
    draw();
  }

  const zoom = (factor, about = (left + right) / 2) => show(about - (about - left) * factor, (right - left) * factor);

  function under(event) {
    const track = data.tracks[Math.floor((event.offsetY - AXIS + frame.scrollTop) / ROW)];
    if (!track || event.offsetX < LABELS) return null;
    const time = timeOf(event.offsetX), i = sliceAt(track, time);
    return i >= 0 && time <= track.starts[i] + track.lengths[i] ? { track, i, site: data.sites[track.sites[i]] } : null;
  }

  function choose(line) {
    document.querySelector(".chosen")?.classList.remove("chosen");
    const row = document.getElementById("line" + line);
    row?.classList.add("chosen");
    row?.scrollIntoView({ block: "center" });
  }

  function describe({ track, i, site }) {
    const text = document.querySelector(`#line${site.line} .code`)?.textContent.trim().slice(0, 70) ?? "";
    const when = `${track.lengths[i].toFixed(3)} us from ${track.starts[i].toFixed(3)}`;
    return `${track.core} ${track.title}: ${site.name}, ${when}` + (text ? `. Line ${site.line}: ${text}` : "");
  }

  const waitColour = colour("wait");
  const resting = `${distribute(await unpack(data.slices)).toLocaleString("en")} slices on ${data.tracks.length} tracks`;
  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    if (event.buttons) {
      dragged += Math.abs(event.movementX);
      show(left - (event.movementX / width()) * (right - left), right - left);
    }
    const found = under(event);
    status.textContent = found ? describe(found) : resting;
  };
  canvas.onclick = (event) => dragged < 4 && under(event) && choose(under(event).site.line);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.5 : 1 / 1.5, timeOf(event.offsetX));
  };
  document.getElementById("zoom-in").onclick = () => zoom(1 / 4);
  document.getElementById("zoom-out").onclick = () => zoom(4);
  document.getElementById("zoom-all").onclick = () => show(0, data.end);
  for (const region of document.querySelectorAll("[data-line]")) region.onclick = () => choose(region.dataset.line);
  frame.onscroll = draw;
  addEventListener("resize", draw);
  draw();
  status.textContent = resting;
})();
