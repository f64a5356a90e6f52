/* nullsteer.h, implemented on the compiled kernels. library.py generates engine.h and image.h. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "engine.h"
#include "image.h"
#include "nullsteer.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTROLS(state) ((volatile double *)((state)->image + CONTROLS_OFFSET))
#define COUNTERS(state) ((volatile int64_t *)((state)->image + COUNTERS_OFFSET))

int64_t process_frames(void *engine, const float *, int64_t, float *, int64_t, int64_t, int64_t) __asm__(PROCESS_FRAMES);
void run_worker_job(void *engine) __asm__(RUN_WORKER_JOB);
void read_directions(void *readout, float *delay_seconds, float *degrees) __asm__(READ_DIRECTIONS);

struct NullsteerState {
    _Alignas(LINE_BYTES) char image[IMAGE_BYTES];
    int is_threaded;
    atomic_int is_stopping;
    sem_t jobs;
    pthread_t worker;
};

/* Kernels raise only on a programming error. The stage then returns early, as it does under Python. */
void report_kernel_error(void *exception) { (void)exception; }

/* Numba calls this for `reshape`. Kernels reshape only C-contiguous arrays. */
int numba_attempt_nocopy_reshape(int64_t old_count, const int64_t *old_shape, const int64_t *old_strides, int64_t count,
                                 const int64_t *shape, int64_t *strides, int64_t item_size, int is_fortran) {
    for (int64_t axis = count - 1; axis >= 0; axis--)
        strides[axis] = axis == count - 1 ? item_size : strides[axis + 1] * shape[axis + 1];
    return !is_fortran;
}

static int is_processor_supported(void) {
#ifdef __x86_64__
    unsigned eax, ebx = 0, ecx = 0, edx;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (!NEEDS_AVX2 || ebx & bit_AVX2) && (!NEEDS_AVX512VNNI || ecx & bit_AVX512VNNI);
#else
    return 1;
#endif
}

static void load_image(char *image) {
    uintptr_t *words = (uintptr_t *)image;
    memset(image, 0, IMAGE_BYTES); /* also so that the audio thread is not the first to touch a page */
    for (size_t i = 0; i < COUNT(line_indices); i++)
        memcpy(image + (size_t)line_indices[i] * LINE_BYTES, line_contents + (size_t)content_indices[i] * LINE_BYTES / 8,
               LINE_BYTES);
    for (size_t i = 0; i < COUNT(data_pointers); i++) words[data_pointers[i]] += (uintptr_t)image;
    for (size_t i = 0; i < COUNT(function_pointers); i++)
        words[function_pointers[i]] = (uintptr_t)functions[words[function_pointers[i]]];
}

static void *run_worker(void *argument) {
    NullsteerState *state = argument;
    pthread_setname_np(pthread_self(), "nullsteer");
    /* Without the right to real-time priority this fails, and the worker runs at the usual one. */
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = WORKER_PRIORITY});
    while (!state->is_stopping) {
        run_worker_job(state->image + ENGINE_OFFSET);
        sem_wait(&state->jobs);
    }
    return NULL;
}

/* The worker blocks all signals, which belong to the host's threads. Returns an errno value. */
static int start_worker(NullsteerState *state) {
    sigset_t all_signals, previous_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_signals);
    int error = pthread_create(&state->worker, NULL, run_worker, state);
    pthread_sigmask(SIG_SETMASK, &previous_signals, NULL);
    return error;
}

NullsteerState *nullsteer_create(int threaded) {
    if (!is_processor_supported()) {
        errno = ENOTSUP;
        return NULL;
    }
    NullsteerState *state = aligned_alloc(LINE_BYTES, sizeof *state);
    if (!state) return NULL;
    load_image(state->image);
    state->is_threaded = threaded;
    state->is_stopping = 0;
    sem_init(&state->jobs, 0, 0);
    int error = threaded ? start_worker(state) : 0;
    if (error) {
        free(state);
        errno = error;
        return NULL;
    }
    return state;
}

void nullsteer_destroy(NullsteerState *state) {
    if (state && state->is_threaded) {
        state->is_stopping = 1;
        sem_post(&state->jobs);
        pthread_join(state->worker, NULL);
    }
    free(state);
}

void nullsteer_process(NullsteerState *state, const float *input, float *output, size_t frame_count) {
    void *engine = state->image + ENGINE_OFFSET;
    int64_t is_posted = process_frames(engine, input, INPUT_COUNT, output, OUTPUT_COUNT, frame_count, !state->is_threaded);
    if (is_posted && state->is_threaded) sem_post(&state->jobs);
}

int nullsteer_get_latency(const NullsteerState *state) { return LATENCY; }
int nullsteer_get_sample_rate(const NullsteerState *state) { return SAMPLE_RATE; }
int nullsteer_get_input_count(const NullsteerState *state) { return INPUT_COUNT; }
int nullsteer_get_output_count(const NullsteerState *state) { return OUTPUT_COUNT; }
int nullsteer_get_talker_count(const NullsteerState *state) { return TALKER_COUNT; }
int nullsteer_has_fault(const NullsteerState *state) { return COUNTERS(state)[FAULT] != 0; }
long long nullsteer_get_missed_deadlines(const NullsteerState *state) { return COUNTERS(state)[MISSED_DEADLINES]; }

void nullsteer_get_activity(const NullsteerState *state, int *active) {
    for (int k = 0; k < TALKER_COUNT; k++) active[k] = ((volatile int64_t *)(state->image + ACTIVE_OFFSET))[k] != 0;
}

void nullsteer_get_directions(const NullsteerState *state, float *delay_seconds, float *degrees) {
    read_directions((void *)(state->image + READOUT_OFFSET), delay_seconds, degrees);
}

int nullsteer_select_talker(NullsteerState *state, int talker) {
    if (talker < MIN_TALKER || talker > TALKER_COUNT) return -1;
    CONTROLS(state)[SELECTED_TALKER] = talker;
    return 0;
}

int nullsteer_select_direction(NullsteerState *state, float degrees) {
    if (!HAS_POSITIONS || !(degrees >= -360 && degrees <= 360)) return -1;
    CONTROLS(state)[TARGET_AZIMUTH] = degrees;
    CONTROLS(state)[SELECTED_TALKER] = BY_DIRECTION;
    return 0;
}

void nullsteer_set_frozen(NullsteerState *state, int is_frozen) { CONTROLS(state)[FROZEN] = is_frozen != 0; }
void nullsteer_set_bypassed(NullsteerState *state, int is_bypassed) { CONTROLS(state)[BYPASSED] = is_bypassed != 0; }

void nullsteer_reset(NullsteerState *state) {
    CONTROLS(state)[FROZEN] = 0;
    CONTROLS(state)[RESET_REQUESTS] += 1;
}
