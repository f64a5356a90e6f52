// Connects to the monitor and dispatches its messages to the views. relay.py describes the protocol.

import { ChannelList } from "./channels.js";
import { updateCharts } from "./charts.js";
import { getElement, setText } from "./dom.js";
import { PolarPlot, TRAIL_SECONDS } from "./polar.js";
import { MAX_FREQUENCY_HZ } from "./spectrogram.js";

const RECONNECT_MS = 1000;
const MESSAGE_TIMEOUT_MS = 5000;
const ERROR_DISPLAY_MS = 6000;
const DISCONNECTED_TEXT = "The monitor does not respond. Check the tunnel. After a restart, open its new address.";
const GEOMETRY_HINT = "Start the box with --array or --spacing to see directions.";
const PLOT_HINT = `Click a talker or a direction to choose it. Trails show the last ${TRAIL_SECONDS} s of speech.`;

let websocket = null;
let polarPlot = null;
let channelList = null;
let controls = {};
let errorTimer;

function sendRequest(command, value) {
  showError({ error: "" });
  if (websocket.readyState === WebSocket.OPEN) websocket.send(JSON.stringify({ command, value }));
}

function showError({ error }) {
  setText(getElement("error"), error);
  clearTimeout(errorTimer);
  errorTimer = setTimeout(() => setText(getElement("error"), ""), ERROR_DISPLAY_MS);
}

function describeOutput({ chosen, controls }) {
  if (!controls) return "";
  const direction = controls.toward === null ? "" : `, toward ${controls.toward}°`;
  return `The box's output: ${chosen ? `talker ${chosen}` : direction ? "silence" : "all talkers"}${direction}`;
}

function showStatus(status) {
  controls = status.controls ?? {};
  document.body.dataset.state = status.state;
  setText(getElement("state"), status.state === "away" ? "box is away" : status.state);
  setText(getElement("device"), status.device && `${status.device} · ${status.rate / 1000} kHz`);
  setText(getElement("problem"), status.problem);
  setText(getElement("output"), describeOutput(status));
  getElement("all").ariaPressed = controls.talker === null && controls.toward === null;
  getElement("bypass").ariaPressed = controls.bypassed ?? false;
  getElement("freeze").ariaPressed = controls.frozen ?? false;
  polarPlot?.update(status);
  channelList?.update(status);
}

function createViews(header) {
  if (JSON.stringify(header) === JSON.stringify(channelList?.header)) return; // playback survives a reconnection
  channelList?.close();
  channelList = new ChannelList(getElement("channels"), header, sendRequest);
  polarPlot = new PolarPlot(getElement("polar"), header.geometry, header.channels - header.microphones, sendRequest);
  const maxKilohertz = Math.min(MAX_FREQUENCY_HZ, header.rate / 2) / 1000;
  setText(getElement("hint"), header.geometry ? PLOT_HINT : GEOMETRY_HINT);
  setText(getElement("scale"), `Spectrograms: 10 s, 0 to ${maxKilohertz} kHz. Near the box, listen on headphones.`);
}

function connectWebSocket() {
  const handlers = { status: showStatus, history: updateCharts, channels: createViews, error: showError };
  let timeoutTimer = setTimeout(reconnectWebSocket, MESSAGE_TIMEOUT_MS);

  function reconnectWebSocket(closeEvent) {
    clearTimeout(timeoutTimer);
    websocket.onmessage = websocket.onclose = null;
    websocket.close();
    showStatus({ state: "disconnected", problem: closeEvent?.reason || DISCONNECTED_TEXT });
    setTimeout(connectWebSocket, RECONNECT_MS);
  }

  websocket = new WebSocket(`ws://${location.host}${location.pathname.replace(/[^/]*$/, "websocket")}`);
  websocket.binaryType = "arraybuffer";
  websocket.onclose = reconnectWebSocket;
  websocket.onmessage = ({ data }) => {
    clearTimeout(timeoutTimer);
    timeoutTimer = setTimeout(reconnectWebSocket, MESSAGE_TIMEOUT_MS);
    if (data instanceof ArrayBuffer) {
      websocket.send(new ArrayBuffer());
      channelList.appendChunk(data);
    } else {
      const message = JSON.parse(data);
      handlers[message.event](message);
    }
  };
}

getElement("all").onclick = () => sendRequest("talker", "all");
getElement("bypass").onclick = () => sendRequest(controls.bypassed ? "resume" : "bypass");
getElement("freeze").onclick = () => sendRequest(controls.frozen ? "thaw" : "freeze");
getElement("reset").onclick = () => confirm("Forget the talkers and their seats?") && sendRequest("reset");
showStatus({ state: "connecting" });
connectWebSocket();
