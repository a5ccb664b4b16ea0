"use strict";
// The rotatable event display. display.py describes the scene. Users' text only ever goes in as text.
(() => {
  const root = document.getElementById("viewer");
  const scene = JSON.parse(root.dataset.scene);
  const [canvas, choice, legend, play, clock, readout, colors] =
    ["canvas", "select", ".legend", "button", "input", "output", ".colors"].map((name) => root.querySelector(name));
  const context = canvas.getContext("2d");
  const view = { azimuth: -1.12, elevation: 0.3, zoom: 1 };
  const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
  const pixelsPerMetre = () => (view.zoom * Math.min(canvas.clientWidth, canvas.clientHeight)) / (2.05 * scene.radius);
  const PLAY_MS = 4000;
  let event;

  // Maps a point to [right, down, towards the viewer]. Zooming in moves the centre from the detector to the light.
  function projection(width, height) {
    const pull = clamp(1 - 1 / view.zoom, 0, 1);
    const center = scene.center.map((value, axis) => value + pull * (event.focus[axis] - value));
    const scale = pixelsPerMetre();
    const [ca, sa] = [Math.cos(view.azimuth), Math.sin(view.azimuth)];
    const [ce, se] = [Math.cos(view.elevation), Math.sin(view.elevation)];
    return (point) => {
      const [x, y, z] = [point[0] - center[0], point[1] - center[1], point[2] - center[2]];
      const out = x * ca + y * sa;
      return [width / 2 + scale * (y * ca - x * sa), height / 2 - scale * (z * ce - out * se), out * ce + z * se];
    };
  }

  function drawArrow([x0, y0], [x1, y1], color, width) {
    const angle = Math.atan2(y1 - y0, x1 - x0);
    context.strokeStyle = color;
    context.lineWidth = width;
    context.beginPath();
    context.moveTo(x0, y0);
    context.lineTo(x1, y1);
    for (const side of [-0.4, 0.4]) {
      context.moveTo(x1 - 7 * width * Math.cos(angle + side), y1 - 7 * width * Math.sin(angle + side));
      context.lineTo(x1, y1);
    }
    context.stroke();
  }

  function drawCompass(project, x, y) {
    const origin = project([0, 0, 0]);
    context.fillStyle = "#9fb0c0";
    context.font = "12px sans-serif";
    context.textAlign = "center";
    context.textBaseline = "middle";
    [..."xyz"].forEach((name, axis) => {
      const tip = project([0, 1, 2].map((other) => Number(other === axis) / pixelsPerMetre()));
      const along = (pixels) => [x + pixels * (tip[0] - origin[0]), y + pixels * (tip[1] - origin[1])];
      drawArrow([x, y], along(30), "#9fb0c0", 1);
      context.fillText(name, ...along(40));
    });
  }

  function draw() {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const project = projection(width, height);
    context.fillStyle = "#4a5b6d";
    for (const [x, y] of scene.modules.map(project)) context.fillRect(x - 0.6, y - 0.6, 1.2, 1.2);

    const [early, late] = event.time_range;
    const all = clock.value === clock.max;
    const now = all ? Infinity : early + ((late - early) * clock.value) / clock.max;
    readout.value = all ? `colours span ${early.toFixed(0)} to ${late.toFixed(0)} ns` : `up to ${now.toFixed(0)} ns`;
    const hits = event.positions.map((point, row) => [...project(point), event.times[row], event.sizes[row]]);
    context.globalAlpha = 0.85;
    for (const [x, y, , time, size] of hits.filter((hit) => hit[3] <= now).sort((a, b) => a[2] - b[2])) {
      const share = clamp((time - early) / (late - early), 0, 1);
      context.fillStyle = scene.palette[Math.round(share * (scene.palette.length - 1))];
      context.beginPath();
      context.arc(x, y, (1.2 + 9 * size) * Math.sqrt(view.zoom), 0, 2 * Math.PI);
      context.fill();
    }
    context.globalAlpha = 1;
    for (const arrow of event.arrows) drawArrow(project(arrow.tail), project(arrow.head), arrow.color ?? "white", 2);
    drawCompass(project, 50, height - 45);
  }

  function show() {
    event = scene.events[choice.selectedIndex];
    legend.replaceChildren(
      ...event.arrows.map((arrow) => {
        const item = document.createElement("span");
        item.textContent = `→ ${arrow.name}`;
        item.style.color = arrow.color ?? "white";
        return item;
      }),
    );
    draw();
  }

  function move(right, down, zoom) {
    view.azimuth -= right / 150;
    view.elevation = clamp(view.elevation + down / 150, -Math.PI / 2, Math.PI / 2);
    view.zoom = clamp(view.zoom * zoom, 0.5, 30);
    draw();
  }

  let pointer = null;
  canvas.onpointerdown = (press) => {
    canvas.setPointerCapture(press.pointerId);
    pointer = press;
  };
  canvas.onlostpointercapture = () => (pointer = null);
  canvas.onpointermove = (drag) => {
    if (drag.pointerId !== pointer?.pointerId) return;
    move(drag.clientX - pointer.clientX, drag.clientY - pointer.clientY, 1);
    pointer = drag;
  };
  canvas.onwheel = (wheel) => {
    if (document.activeElement !== canvas) return; // Otherwise the page could not be scrolled past the display.
    wheel.preventDefault();
    move(0, 0, Math.exp(-wheel.deltaY / 500));
  };
  const KEYS = {
    ArrowLeft: [-15, 0, 1], ArrowRight: [15, 0, 1], ArrowUp: [0, -15, 1], ArrowDown: [0, 15, 1],
    "+": [0, 0, 1.25], "-": [0, 0, 0.8],
  };
  canvas.onkeydown = (key) => {
    if (!(key.key in KEYS) || key.ctrlKey || key.metaKey) return;
    key.preventDefault();
    move(...KEYS[key.key]);
  };

  let frame = 0;
  play.onclick = () => {
    cancelAnimationFrame(frame);
    const start = performance.now();
    (function step() {
      clock.value = (clock.max * (performance.now() - start)) / PLAY_MS;
      draw();
      if (clock.value !== clock.max) frame = requestAnimationFrame(step);
    })();
  };
  clock.oninput = () => {
    cancelAnimationFrame(frame);
    draw();
  };

  colors.style.background = `linear-gradient(to right, ${scene.palette.join()})`;
  choice.append(...scene.events.map((item) => new Option(item.title)));
  choice.onchange = show;
  show();
  new ResizeObserver(draw).observe(canvas);
})();
