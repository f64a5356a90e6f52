/* Usage: host THREADED BLOCK_FRAMES [FRAME CONTROL VALUE]...
 * Separates float32 frames from standard input to standard output, and prints the final status as JSON on standard
 * error. A second instance processes the output meanwhile, which must not affect the first. */
#include <nullsteer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int apply_control(NullsteerState *state, const char *name, float value) {
    if (!strcmp(name, "talker")) return nullsteer_select_talker(state, (int)value);
    if (!strcmp(name, "toward")) return nullsteer_select_direction(state, value);
    if (!strcmp(name, "frozen")) nullsteer_set_frozen(state, (int)value);
    if (!strcmp(name, "bypassed")) nullsteer_set_bypassed(state, (int)value);
    if (!strcmp(name, "reset")) nullsteer_reset(state);
    return 0;
}

int main(int argc, char **argv) {
    NullsteerState *state = nullsteer_create(atoi(argv[1])), *other = nullsteer_create(1);
    if (!state || !other) return 1;
    size_t block_frames = atoi(argv[2]), count;
    int input_count = nullsteer_get_input_count(state), output_count = nullsteer_get_output_count(state), refusals = 0;
    float *input = calloc(block_frames, 16 * sizeof(float)), *output = calloc(block_frames, 16 * sizeof(float));
    for (long frame = 0; (count = fread(input, input_count * sizeof(float), block_frames, stdin)); frame += count) {
        for (int i = 3; i < argc; i += 3)
            if (atol(argv[i]) == frame) refusals -= apply_control(state, argv[i + 1], atof(argv[i + 2]));
        nullsteer_process(state, input, output, count);
        fwrite(output, output_count * sizeof(float), count, stdout);
        nullsteer_process(other, output, input, count / 8);
    }

    int active[8];
    float delays[8], degrees[8];
    nullsteer_get_activity(state, active);
    nullsteer_get_directions(state, delays, degrees);
    fprintf(stderr, "{\"rate\": %d, \"latency\": %d, \"output_count\": %d, \"has_fault\": %d, \"refusals\": %d, \"talkers\": [",
            nullsteer_get_sample_rate(state), nullsteer_get_latency(state), output_count, nullsteer_has_fault(state), refusals);
    for (int k = 0; k < nullsteer_get_talker_count(state); k++)
        fprintf(stderr, "%s[%d, \"%.9g\", \"%.9g\"]", k ? ", " : "", active[k], delays[k], degrees[k]);
    fputs("]}\n", stderr);
    nullsteer_destroy(state);
    nullsteer_destroy(other);
    return 0;
}
