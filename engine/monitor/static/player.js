// Playback. All channels are scheduled together and each has a gain, so a switch is a crossfade with no round trip.

const BUFFER_SECONDS = 0.15;
const MAX_BUFFER_SECONDS = 0.4; // beyond this a chunk is dropped, which absorbs bursts and clock drift
const FADE_TIME_CONSTANT_SECONDS = 0.005;

export class Player {
  constructor(rate, channelCount) {
    this.context = new AudioContext({ sampleRate: rate });
    this.splitter = new ChannelSplitterNode(this.context, { numberOfOutputs: channelCount });
    this.gains = Array.from({ length: channelCount }, (_, index) => {
      const node = new GainNode(this.context, { gain: 0 });
      this.splitter.connect(node, index).connect(this.context.destination);
      return node.gain;
    });
    this.nextFrame = 0;
  }

  /** A `channelIndex` of null mutes all channels. */
  selectChannel(channelIndex) {
    this.context.resume();
    this.gains.forEach((gain, index) => {
      gain.setTargetAtTime(index === channelIndex ? 1 : 0, this.context.currentTime, FADE_TIME_CONSTANT_SECONDS);
    });
  }

  enqueueChunk(channels) {
    const { sampleRate, currentTime } = this.context;
    const bufferedSeconds = this.nextFrame / sampleRate - currentTime;
    if (bufferedSeconds > MAX_BUFFER_SECONDS) return;
    if (bufferedSeconds <= 0) this.nextFrame = Math.round((currentTime + BUFFER_SECONDS) * sampleRate);
    const buffer = this.context.createBuffer(channels.length, channels[0].length, sampleRate);
    channels.forEach((samples, index) => buffer.copyToChannel(samples, index));
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.splitter);
    source.start(this.nextFrame / sampleRate);
    this.nextFrame += buffer.length;
  }
}
