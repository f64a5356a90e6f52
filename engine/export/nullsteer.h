/* A speech separator, with the settings that `nullsteer export` was given. Link with -lnullsteer. */
#ifndef NULLSTEER_H
#define NULLSTEER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Instances are independent. One thread at a time may call nullsteer_process on an instance, and any thread may call
 * the getters and the controls. Only nullsteer_create and nullsteer_destroy allocate or block. */
typedef struct NullsteerState NullsteerState;

/* If `threaded` is 0, nullsteer_process also adapts the filters, and the output is deterministic. Otherwise a worker
 * thread does that, which suits an audio callback. Returns NULL and sets errno if there is no memory or no thread, or
 * to ENOTSUP if the processor lacks the instructions of the export's target. */
NullsteerState *nullsteer_create(int threaded);
void nullsteer_destroy(NullsteerState *state);

/* Takes and gives `frame_count` interleaved frames, any number, with a full scale of 1. `output` may be `input` if it
 * has no more channels. */
void nullsteer_process(NullsteerState *state, const float *input, float *output, size_t frame_count);

int nullsteer_get_latency(const NullsteerState *state); /* frames by which the output lags the input */
int nullsteer_get_sample_rate(const NullsteerState *state);
int nullsteer_get_input_count(const NullsteerState *state); /* channels */
int nullsteer_get_output_count(const NullsteerState *state);
int nullsteer_get_talker_count(const NullsteerState *state);

/* These fill an array entry for each talker. `active` is 1 while the talker speaks. `delay_seconds` is the time by
 * which microphone 1 hears the talker after microphone 2. `degrees` needs --array or --spacing. Unknown values are NaN. */
void nullsteer_get_activity(const NullsteerState *state, int *active);
void nullsteer_get_directions(const NullsteerState *state, float *delay_seconds, float *degrees);

int nullsteer_has_fault(const NullsteerState *state); /* the input passes unseparated, such as for a dead channel */
long long nullsteer_get_missed_deadlines(const NullsteerState *state); /* how often the worker thread was late */

/* The controls are ramped. Those with a result return 0, or -1 for an invalid value, and then change nothing. */
int nullsteer_select_talker(NullsteerState *state, int talker); /* from 1, on every output; 0 undoes that */
int nullsteer_select_direction(NullsteerState *state, float degrees); /* -360 to 360; needs --array or --spacing */
void nullsteer_set_frozen(NullsteerState *state, int is_frozen); /* pauses adaptation */
void nullsteer_set_bypassed(NullsteerState *state, int is_bypassed); /* gives the microphones, with the same latency */
void nullsteer_reset(NullsteerState *state); /* forgets the talkers, and resumes adaptation */

#ifdef __cplusplus
}
#endif

#endif
