// The polar plot. The angle is a talker's direction, and the radius is time: a trail drifts inward while it ages.

import { TALKER_COLORS, appendSvg, setAttributes } from "./dom.js";

export const TRAIL_SECONDS = 10;
const RADIUS = 90;
const LABEL_RADIUS = 116;
const MARKER_RADIUS = 11;
const GRID_STEP_DEGREES = 30;
const RADIANS_PER_DEGREE = Math.PI / 180;

export class PolarPlot {
  /** An "array" has anticlockwise azimuths. A "spacing" has -90° to 90°, with microphone 1 on the left. */
  constructor(svg, geometry, talkerCount, sendRequest) {
    const isHalf = geometry === "spacing";
    this.sign = isHalf ? 1 : -1;
    svg.replaceChildren();
    svg.setAttribute("viewBox", `-130 -125 260 ${isHalf ? 150 : 250}`);
    this.drawGrid(svg, isHalf);
    this.towardLine = appendSvg(svg, "path", { class: "toward" });
    this.tracks = TALKER_COLORS.slice(0, talkerCount).map((color, index) => {
      const trail = appendSvg(svg, "path", { class: "trail", color });
      const marker = appendSvg(svg, "g", { class: "marker", color, "data-talker": index + 1, display: "none" });
      appendSvg(marker, "circle", { r: MARKER_RADIUS });
      appendSvg(marker, "text", {}, index + 1);
      return { trail, marker, points: [] };
    });
    svg.onclick = ({ target, clientX, clientY }) => {
      const marker = target.closest(".marker");
      if (marker) return sendRequest("talker", Number(marker.dataset.talker));
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
      const degrees = Math.round(Math.atan2(this.sign * x, isHalf ? Math.abs(y) : -y) / RADIANS_PER_DEGREE);
      sendRequest("toward", isHalf ? degrees : (degrees + 360) % 360);
    };
  }

  getPoint(degrees, radius) {
    const radians = degrees * RADIANS_PER_DEGREE;
    return [this.sign * radius * Math.sin(radians), -radius * Math.cos(radians)];
  }

  drawGrid(svg, isHalf) {
    for (const radius of [RADIUS / 3, (2 * RADIUS) / 3, RADIUS]) {
      const arc = `A${radius},${radius} 0 0 1`;
      const d = `M${-radius},0 ${arc} ${radius},0 ${isHalf ? "" : `${arc} ${-radius},0`}`;
      appendSvg(svg, "path", { class: "grid", d });
    }
    const [first, last] = isHalf ? [-90, 90] : [0, 359];
    for (let degrees = first; degrees <= last; degrees += GRID_STEP_DEGREES) {
      const [x, y] = this.getPoint(degrees, LABEL_RADIUS);
      appendSvg(svg, "path", { class: "grid", d: `M0,0 L${this.getPoint(degrees, RADIUS)}` });
      appendSvg(svg, "text", { x, y }, `${degrees}°`);
    }
    if (isHalf) appendSvg(svg, "text", { x: -RADIUS / 2, y: 14 }, "microphone 1's side");
  }

  update({ talkers, controls, chosen }) {
    const now = performance.now() / 1000;
    const toward = controls?.toward ?? null;
    this.towardLine.setAttribute("d", toward === null ? "" : `M0,0 L${this.getPoint(toward, RADIUS)}`);
    this.tracks.forEach((track, index) => {
      const { degrees = null, active = false } = talkers?.[index] ?? {};
      if (active && degrees !== null) track.points.push({ degrees, time: now });
      track.points = track.points.filter(({ time }) => now - time < TRAIL_SECONDS);
      const dots = track.points.map((point) => {
        return `M${this.getPoint(point.degrees, RADIUS * (1 - (now - point.time) / TRAIL_SECONDS))} h0`;
      });
      track.trail.setAttribute("d", dots.join(" "));
      const transform = `translate(${this.getPoint(degrees, RADIUS)})`;
      setAttributes(track.marker, { transform, display: degrees === null ? "none" : "inline" });
      track.marker.classList.toggle("active", active);
      track.marker.classList.toggle("chosen", chosen === index + 1);
    });
  }
}
