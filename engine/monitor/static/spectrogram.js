// A scrolling spectrogram with one column for each chunk of audio.

export const COLUMN_COUNT = 250;
export const MAX_FREQUENCY_HZ = 8000;
const MAX_WINDOW_SECONDS = 0.025;
const MIN_LEVEL_DB = -100;
const MAX_LEVEL_DB = -30;
const PALETTE = [[0, 0, 4], [80, 18, 123], [182, 54, 121], [251, 136, 97], [252, 253, 191]];

/** In-place radix-2 FFT by decimation in frequency. Bin k ends at the bit-reversed index of k. */
function computeFft(real, imaginary) {
  for (let half = real.length / 2; half >= 1; half /= 2) {
    for (let offset = 0; offset < half; offset++) {
      const cosine = Math.cos((Math.PI * offset) / half);
      const sine = -Math.sin((Math.PI * offset) / half);
      for (let i = offset, j = offset + half; j < real.length; i += 2 * half, j += 2 * half) {
        const realDifference = real[i] - real[j];
        const imaginaryDifference = imaginary[i] - imaginary[j];
        real[i] += real[j];
        imaginary[i] += imaginary[j];
        real[j] = realDifference * cosine - imaginaryDifference * sine;
        imaginary[j] = realDifference * sine + imaginaryDifference * cosine;
      }
    }
  }
}

function reverseBits(index, size) {
  let reversed = 0;
  for (let bit = 1; bit < size; bit *= 2) reversed = 2 * reversed + (index & bit ? 1 : 0);
  return reversed;
}

function getColor(levelDb) {
  const fraction = Math.min(Math.max((levelDb - MIN_LEVEL_DB) / (MAX_LEVEL_DB - MIN_LEVEL_DB), 0), 0.999);
  const position = fraction * (PALETTE.length - 1);
  const [lower, upper] = PALETTE.slice(Math.floor(position));
  return [...lower.map((value, index) => value + (upper[index] - value) * (position % 1)), 255];
}

export class Spectrogram {
  constructor(canvas, rate) {
    const size = 2 ** Math.floor(Math.log2(MAX_WINDOW_SECONDS * rate));
    this.window = Float32Array.from({ length: size }, (_, i) => (4 / size) * Math.sin((Math.PI * i) / size) ** 2);
    canvas.width = COLUMN_COUNT;
    canvas.height = Math.round(size * Math.min(MAX_FREQUENCY_HZ / rate, 0.5));
    this.context = canvas.getContext("2d");
    this.context.globalCompositeOperation = "copy";
    this.column = new ImageData(1, canvas.height);
  }

  appendColumn(samples) {
    const real = this.window.map((weight, index) => weight * samples[index]);
    const imaginary = new Float32Array(real.length);
    computeFft(real, imaginary);
    for (let row = 0; row < this.column.height; row++) {
      const index = reverseBits(this.column.height - 1 - row, real.length);
      this.column.data.set(getColor(20 * Math.log10(Math.hypot(real[index], imaginary[index]))), 4 * row);
    }
    this.context.drawImage(this.context.canvas, -1, 0);
    this.context.putImageData(this.column, COLUMN_COUNT - 1, 0);
  }
}
