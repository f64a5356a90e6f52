// A row for each talker and microphone: its level, its spectrogram and its buttons.

import { TALKER_COLORS, cloneTemplate, setText } from "./dom.js";
import { Player } from "./player.js";
import { Spectrogram } from "./spectrogram.js";

const METER_RANGE_DB = 70;
const FULL_SCALE = 2 ** 15;

function formatDirection({ degrees = null, delay_ms = null }) {
  if (degrees !== null) return ` · ${Math.round(degrees)}°`;
  return delay_ms === null ? "" : ` · ${delay_ms.toFixed(2)} ms`;
}

export class ChannelList {
  /** `header` is the `channels` event. The rows are indexed like the audio: microphones, then talkers. */
  constructor(container, header, sendRequest) {
    this.header = header;
    this.player = null;
    this.playingIndex = null;
    this.rows = Array.from({ length: header.channels }, (_, index) => {
      const row = cloneTemplate("channel");
      const talker = index - header.microphones + 1;
      row.id = talker > 0 ? `talker-${talker}` : `microphone-${index + 1}`;
      row.style.color = TALKER_COLORS[talker - 1] ?? "";
      row.querySelector("b").textContent = talker > 0 ? `Talker ${talker}` : `Microphone ${index + 1}`;
      row.querySelector(".choose").hidden = talker <= 0;
      row.querySelector(".choose").onclick = () => sendRequest("talker", talker);
      row.querySelector(".listen").onclick = () => this.togglePlayback(index);
      return row;
    });
    this.spectrograms = this.rows.map((row) => new Spectrogram(row.querySelector("canvas"), header.rate));
    container.replaceChildren(...this.rows.slice(header.microphones), ...this.rows.slice(0, header.microphones));
  }

  togglePlayback(channelIndex) {
    this.playingIndex = channelIndex === this.playingIndex ? null : channelIndex;
    this.player ??= new Player(this.header.rate, this.header.channels); // browsers require a user gesture
    this.player.selectChannel(this.playingIndex);
    this.rows.forEach((row, index) => (row.querySelector(".listen").ariaPressed = index === this.playingIndex));
  }

  appendChunk(buffer) {
    const interleaved = new Int16Array(buffer);
    const channels = this.rows.map((_, index) => {
      const samples = new Float32Array(interleaved.length / this.rows.length);
      return samples.map((_, frame) => interleaved[frame * this.rows.length + index] / FULL_SCALE);
    });
    this.player?.enqueueChunk(channels);
    if (!document.hidden) channels.forEach((samples, index) => this.spectrograms[index].appendColumn(samples));
  }

  update({ microphones_db = [], talkers = [], chosen }) {
    const channels = [...microphones_db.map((level_db) => ({ level_db })), ...talkers];
    this.rows.forEach((row, index) => {
      const channel = channels[index];
      setText(row.querySelector(".detail"), channel && `${Math.round(channel.level_db)} dB${formatDirection(channel)}`);
      row.querySelector("progress").value = channel ? 1 + channel.level_db / METER_RANGE_DB : 0;
      row.querySelector(".choose").ariaPressed = row.id === `talker-${chosen}`;
      row.classList.toggle("active", channel?.active ?? false);
    });
  }

  close() {
    this.player?.context.close();
  }
}
