// ALSA's hw: cards, mocked below the real PortAudio with LD_PRELOAD.
//
// The file $MOCK_CARDS has a line for each PCM, and is read anew all the time, so that a test can replug them:
//   card number|PCM number|card name|PCM name|inputs|outputs|format|rate|other rate|busy (1 capture, 2 playback)
// A PCM opens only in its own format with all its channels. It captures the floats in $MOCK_AUDIO in a loop, or else
// noise. It waits for a late program, so that no sample is lost on a busy machine.
#define _GNU_SOURCE
#include <alsa/asoundlib.h>
#include <alsa/pcm_external.h>
#include <sys/timerfd.h>
#include <time.h>

enum { MAX_PCMS = 16, ANY = -1, SMALLEST_PERIOD = 16, CAPTURE_BUSY = 1, PLAYBACK_BUSY = 2 };

typedef struct {
  int card, number, inputs, outputs, busy;
  unsigned rates[2];
  char card_name[64], name[64], format[32];
} Pcm;

static int find(int card, int number, Pcm *pcm) {
  FILE *file = fopen(getenv("MOCK_CARDS"), "r");
  int found = 0;
  while (!found && fscanf(file, " %d|%d|%63[^|]|%63[^|]|%d|%d|%31[^|]|%u|%u|%d", &pcm->card, &pcm->number,
                          pcm->card_name, pcm->name, &pcm->inputs, &pcm->outputs, pcm->format, &pcm->rates[0],
                          &pcm->rates[1], &pcm->busy) == 10)
    found = pcm->card == card && (number == ANY || pcm->number == number);
  fclose(file);
  return found;
}

// The control interface, through which PortAudio lists one PCM at a time.

static Pcm listed;

int snd_card_next(int *card) {
  Pcm pcm;
  while (++*card < MAX_PCMS && !find(*card, ANY, &pcm)) {}
  if (*card == MAX_PCMS) *card = -1;
  return 0;
}

int snd_ctl_open(snd_ctl_t **control, const char *name, int mode) {
  int card;
  *control = (void *)&listed;
  return sscanf(name, "hw:%d", &card) == 1 && find(card, ANY, &listed) ? 0 : -ENOENT;
}

int snd_ctl_pcm_next_device(snd_ctl_t *control, int *number) {
  int card = listed.card;
  while (++*number < MAX_PCMS && !find(card, *number, &listed)) {}
  if (*number == MAX_PCMS) *number = -1;
  return 0;
}

int snd_ctl_pcm_info(snd_ctl_t *control, snd_pcm_info_t *info) {
  return (snd_pcm_info_get_stream(info) == SND_PCM_STREAM_CAPTURE ? listed.inputs : listed.outputs) ? 0 : -ENOENT;
}

int snd_ctl_close(snd_ctl_t *control) { return 0; }
int snd_ctl_card_info(snd_ctl_t *control, snd_ctl_card_info_t *info) { return 0; }
const char *snd_ctl_card_info_get_name(const snd_ctl_card_info_t *info) { return listed.card_name; }
const char *snd_pcm_info_get_name(const snd_pcm_info_t *info) { return listed.name; }

// An open stream.

typedef struct {
  snd_pcm_ioplug_t plug;
  Pcm pcm;
  FILE *audio;
  double started, checked;
  int gone;
} Stream;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int prepare(snd_pcm_ioplug_t *plug) {
  long half_period = 5e8 * plug->period_size / plug->rate;
  return timerfd_settime(plug->poll_fd, 0, &(struct itimerspec){{0, half_period}, {0, half_period}}, NULL);
}

static int start(snd_pcm_ioplug_t *plug) {
  ((Stream *)plug)->started = now();
  return 0;
}

static int stop(snd_pcm_ioplug_t *plug) { return 0; }

static snd_pcm_sframes_t pointer(snd_pcm_ioplug_t *plug) {
  if (plug->state != SND_PCM_STATE_RUNNING) return plug->hw_ptr;
  snd_pcm_uframes_t due = (now() - ((Stream *)plug)->started) * plug->rate;
  snd_pcm_uframes_t last = plug->appl_ptr + (plug->stream == SND_PCM_STREAM_CAPTURE ? plug->buffer_size : 0);
  return due < last ? due : last - (last > plug->hw_ptr);
}

static float next_sample(FILE *audio) {
  float sample = 0.05f * rand() / RAND_MAX - 0.025f;
  if (audio && !fread(&sample, sizeof sample, 1, audio)) {
    rewind(audio);
    return next_sample(audio);
  }
  return sample;
}

static snd_pcm_sframes_t transfer(snd_pcm_ioplug_t *plug, const snd_pcm_channel_area_t *areas,
                                  snd_pcm_uframes_t offset, snd_pcm_uframes_t frames) {
  FILE *audio = ((Stream *)plug)->audio;
  int width = snd_pcm_format_physical_width(plug->format) / 8;
  if (plug->stream != SND_PCM_STREAM_CAPTURE) return frames;
  for (snd_pcm_uframes_t i = offset; i < offset + frames; i++)
    for (const snd_pcm_channel_area_t *area = areas; area < areas + plug->channels; area++) {
      int32_t sample = next_sample(audio) * INT32_MAX;
      memcpy((char *)area->addr + (area->first + i * area->step) / 8, (char *)&sample + 4 - width, width);
    }
  return frames;
}

static int poll_events(snd_pcm_ioplug_t *plug, struct pollfd *fds, unsigned count, unsigned short *events) {
  Stream *stream = (Stream *)plug;
  uint64_t ticks;
  if (!stream->gone && now() > stream->checked + 0.05) {
    stream->checked = now();
    stream->gone = !find(stream->pcm.card, stream->pcm.number, &(Pcm){0});
  }
  *events = POLLERR;
  if (stream->gone) return 0; // like the kernel's, the descriptor stays ready
  (void)!read(plug->poll_fd, &ticks, sizeof ticks);
  int ready = snd_pcm_avail_update(plug->pcm) >= (snd_pcm_sframes_t)plug->period_size;
  *events = !ready ? 0 : plug->stream == SND_PCM_STREAM_CAPTURE ? POLLIN : POLLOUT;
  return 0;
}

static int close_stream(snd_pcm_ioplug_t *plug) {
  if (((Stream *)plug)->audio) fclose(((Stream *)plug)->audio);
  return close(plug->poll_fd);
}

static const snd_pcm_ioplug_callback_t CALLBACKS = {
    .prepare = prepare, .start = start, .stop = stop, .pointer = pointer, .transfer = transfer,
    .poll_revents = poll_events, .close = close_stream};

int snd_pcm_open(snd_pcm_t **opened, const char *name, snd_pcm_stream_t side, int mode) {
  int card, number, captures = side == SND_PCM_STREAM_CAPTURE;
  Pcm pcm;
  if (sscanf(name, "hw:%d,%d", &card, &number) != 2 || !find(card, number, &pcm)) return -ENOENT;
  unsigned channels = captures ? pcm.inputs : pcm.outputs, format = snd_pcm_format_value(pcm.format);
  if (!channels) return -ENOENT;
  if (pcm.busy & (captures ? CAPTURE_BUSY : PLAYBACK_BUSY)) return -EBUSY;

  Stream *stream = calloc(1, sizeof *stream);
  snd_pcm_ioplug_t *plug = &stream->plug;
  stream->pcm = pcm;
  stream->audio = getenv("MOCK_AUDIO") ? fopen(getenv("MOCK_AUDIO"), "re") : NULL;
  *plug = (snd_pcm_ioplug_t){.version = SND_PCM_IOPLUG_VERSION, .name = "mock", .callback = &CALLBACKS,
                             .flags = SND_PCM_IOPLUG_FLAG_BOUNDARY_WA, .poll_events = POLLIN,
                             .poll_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)};
  int error = snd_pcm_ioplug_create(plug, name, side, mode);
  if (error < 0) return error;
  unsigned access = SND_PCM_ACCESS_RW_INTERLEAVED, frame_bytes = channels * snd_pcm_format_physical_width(format) / 8;
  snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_ACCESS, 1, &access);
  snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_FORMAT, 1, &format);
  snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_CHANNELS, 1, &channels);
  snd_pcm_ioplug_set_param_list(plug, SND_PCM_IOPLUG_HW_RATE, 2, pcm.rates);
  snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_PERIOD_BYTES, SMALLEST_PERIOD * frame_bytes, 1 << 17);
  snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_PERIODS, 2, 1024);
  snd_pcm_ioplug_set_param_minmax(plug, SND_PCM_IOPLUG_HW_BUFFER_BYTES, 64, 1 << 20);
  *opened = plug->pcm;
  return 0;
}
