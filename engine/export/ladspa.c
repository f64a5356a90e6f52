/* The library as a LADSPA 1.1 plug-in. The constants and the descriptor's layout are that interface's ABI. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"
#include "nullsteer.h"

enum { INPUT = 1, OUTPUT = 2, CONTROL = 4, AUDIO = 8 };
enum { BOUNDED = 3, TOGGLED = 4, INTEGER = 0x20, DEFAULT_0 = 0x200 };
enum { HARD_RT_CAPABLE = 4 };

typedef struct {
    int flags;
    float minimum, maximum;
} RangeHint;

typedef struct Descriptor {
    unsigned long unique_id;
    const char *label;
    int properties;
    const char *name, *maker, *copyright;
    unsigned long port_count;
    const int *port_kinds;
    const char *const *port_names;
    const RangeHint *port_hints;
    void *implementation_data;
    void *(*instantiate)(const struct Descriptor *, unsigned long sample_rate);
    void (*connect_port)(void *, unsigned long port, float *data);
    void (*activate)(void *);
    void (*run)(void *, unsigned long frame_count);
    void (*run_adding)(void *, unsigned long frame_count);
    void (*set_run_adding_gain)(void *, float gain);
    void (*deactivate)(void *);
    void (*cleanup)(void *);
} Descriptor;

enum { TALKER = INPUT_COUNT + OUTPUT_COUNT, TOWARD, FREEZE, BYPASS, LATENCY_PORT, PORT_COUNT };
enum { CHUNK_FRAMES = 256 };

static const char *const port_names[] = {AUDIO_PORT_NAMES, "Talker", "Toward", "Freeze", "Bypass", "latency"};
static const int port_kinds[] = {
    [0 ... INPUT_COUNT - 1] = INPUT | AUDIO,
    [INPUT_COUNT ... TALKER - 1] = OUTPUT | AUDIO,
    [TALKER ... BYPASS] = INPUT | CONTROL,
    [LATENCY_PORT] = OUTPUT | CONTROL,
};
static const RangeHint port_hints[PORT_COUNT] = {
    [TALKER] = {BOUNDED | INTEGER | DEFAULT_0, BY_DIRECTION, TALKER_COUNT},
    [TOWARD] = {BOUNDED | DEFAULT_0, -360, 360},
    [FREEZE ... BYPASS] = {TOGGLED | DEFAULT_0},
};

typedef struct {
    NullsteerState *state;
    float *ports[PORT_COUNT];
    float input[CHUNK_FRAMES][INPUT_COUNT], output[CHUNK_FRAMES][OUTPUT_COUNT];
} Plugin;

static void *instantiate(const Descriptor *descriptor, unsigned long sample_rate) {
    if (sample_rate != SAMPLE_RATE) {
        fprintf(stderr, "nullsteer: the host's rate is %lu Hz; expected %d Hz. Resample, or export with --rate %lu\n",
                sample_rate, SAMPLE_RATE, sample_rate);
        return NULL;
    }
    Plugin *plugin = calloc(1, sizeof *plugin);
    if (plugin && (plugin->state = nullsteer_create(descriptor->properties == HARD_RT_CAPABLE))) return plugin;
    fprintf(stderr, "nullsteer: %s\n", errno == ENOTSUP ? "this processor needs another --target" : strerror(errno));
    free(plugin);
    return NULL;
}

static void connect_port(void *handle, unsigned long port, float *data) { ((Plugin *)handle)->ports[port] = data; }

static void apply_controls(Plugin *plugin) {
    float *const *ports = plugin->ports;
    int talker = (int)*ports[TALKER], is_default = talker == 0;
    if (is_default) talker = INITIAL_TALKER;
    if (talker == BY_DIRECTION)
        nullsteer_select_direction(plugin->state, is_default ? INITIAL_AZIMUTH : *ports[TOWARD]);
    else
        nullsteer_select_talker(plugin->state, talker);
    nullsteer_set_frozen(plugin->state, *ports[FREEZE] > 0);
    nullsteer_set_bypassed(plugin->state, *ports[BYPASS] > 0);
}

static void run(void *handle, unsigned long frame_count) {
    Plugin *plugin = handle;
    apply_controls(plugin);
    if (plugin->ports[LATENCY_PORT]) *plugin->ports[LATENCY_PORT] = LATENCY;
    for (unsigned long start = 0; start < frame_count; start += CHUNK_FRAMES) {
        unsigned long count = frame_count - start < CHUNK_FRAMES ? frame_count - start : CHUNK_FRAMES;
        for (int k = 0; k < INPUT_COUNT; k++)
            for (unsigned long i = 0; i < count; i++) plugin->input[i][k] = plugin->ports[k][start + i];
        nullsteer_process(plugin->state, plugin->input[0], plugin->output[0], count);
        for (int k = 0; k < OUTPUT_COUNT; k++)
            for (unsigned long i = 0; i < count; i++) plugin->ports[INPUT_COUNT + k][start + i] = plugin->output[i][k];
    }
}

static void cleanup(void *handle) {
    nullsteer_destroy(((Plugin *)handle)->state);
    free(handle);
}

/* LADSPA leaves the IDs up to 1000 unregistered. Hosts find these plug-ins by file and label. */
#define DESCRIPTOR(id, label, properties, name)                                                               \
    {id, label, properties, name, "nullsteer", "MIT", PORT_COUNT, port_kinds, port_names, port_hints, NULL,   \
     instantiate, connect_port, .run = run, .cleanup = cleanup}

const Descriptor *ladspa_descriptor(unsigned long index) {
    static const Descriptor descriptors[] = {
        DESCRIPTOR(901, "nullsteer", HARD_RT_CAPABLE, "nullsteer speech separator"),
        DESCRIPTOR(902, "nullsteer_inline", 0, "nullsteer speech separator, for files"),
    };
    return index < 2 ? &descriptors[index] : NULL;
}
