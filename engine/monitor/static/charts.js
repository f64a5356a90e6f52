// Load, xruns, delay and temperature over the last minutes. A sample lacks the engine's metrics unless it was running.

import { cloneTemplate, getElement } from "./dom.js";

const CHARTS = [
  { title: "Load", unit: "%", minRange: 10, scale: 100, series: { audio_load: "audio ", learner_load: "learner " } },
  { title: "Xruns", unit: "/s", minRange: 1, series: { xrun_rate: "" }, totalKey: "xruns" },
  { title: "Delay", unit: " ms", minRange: 20, series: { delay_ms: "" } },
  { title: "Temperature", unit: " °C", minRange: 90, series: { temperature: "" }, missingText: "no sensor" },
];
const figures = CHARTS.map(({ title }) => {
  const figure = getElement("charts").appendChild(cloneTemplate("chart"));
  figure.id = title.toLowerCase();
  figure.querySelector("h2").textContent = title;
  return figure;
});
let history = [];

/** `seconds` is the duration to show. A reconnection repeats samples, which replace their earlier copies. */
export function updateCharts({ samples, seconds }) {
  const startTime = samples.at(-1).time - seconds;
  history = [...history.filter(({ time }) => time < samples[0].time), ...samples];
  history = history.filter(({ time }) => time >= startTime);
  history.forEach((sample, index) => {
    if ("xruns" in sample) sample.xrun_rate ??= Math.max(sample.xruns - (history[index - 1]?.xruns ?? Infinity), 0);
  });
  CHARTS.forEach((chart, index) => drawChart(figures[index], chart, startTime, seconds));
}

function drawChart(figure, { unit, minRange, scale = 1, series, totalKey, missingText = "–" }, startTime, seconds) {
  const values = Object.keys(series).flatMap((key) => history.map((sample) => scale * (sample[key] ?? 0)));
  const range = Math.ceil(Math.max(minRange, ...values));
  const latest = history.at(-1);
  const labels = Object.entries(series).map(([key, name], seriesIndex) => {
    const segments = history.map((sample, index) => {
      if (!Number.isFinite(sample[key])) return "";
      const command = Number.isFinite(history[index - 1]?.[key]) ? "L" : "M";
      return `${command}${sample.time - startTime},${1 - (scale * sample[key]) / range} h0`;
    });
    figure.querySelectorAll("path")[seriesIndex].setAttribute("d", segments.join(" "));
    const text = totalKey ? `${latest[totalKey]} in total` : `${name}${Math.round(scale * latest[key])}${unit}`;
    const textContent = Number.isFinite(latest[key]) ? text : missingText;
    return Object.assign(document.createElement("span"), { textContent });
  });
  figure.querySelector("svg").setAttribute("viewBox", `0 -0.1 ${seconds} 1.2`);
  figure.querySelector("output").replaceChildren(...labels);
  figure.querySelector(".duration").textContent = `${seconds / 60} min ago`;
  figure.querySelector(".range").textContent = `0 to ${range}${unit}`;
}
