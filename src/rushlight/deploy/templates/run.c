/* @NOTICE@
 *
 * The worked example: @NAME@-run @NAME@.weights IN.npy... OUT.npy...
 * It uses one thread, or as many as RUSHLIGHT_NUM_THREADS says.
 */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "@NAME@.h"
#include "runtime/npy.h"

enum { INPUTS = @NAME@_input_count, OUTPUTS = @NAME@_output_count };

static const char *const PORTS[] = {@PORTS@
};

/* C has no empty arrays, and a model may have no input. */
static rl_tensor inputs[INPUTS + 1], outputs[OUTPUTS], arena;
static rl_error details;

static void stop_on(const char *fault, const char *subject) {
    if (!fault) return;
    fprintf(stderr, "@NAME@-run: %s: %s\n", subject, fault);
    exit(1);
}

static void check(rl_status status) { stop_on(status ? details.message : NULL, rl_status_message(status)); }

static void check_tensor(rl_status status) {
    stop_on(status ? rl_status_message(status) : NULL, "making a tensor");
}

/* A mapping is aligned to a page, and is shared between processes. */
static void *map_file(const char *path, size_t *size) {
    struct stat facts;
    const int file = open(path, O_RDONLY);
    stop_on(file < 0 || fstat(file, &facts) ? strerror(errno) : NULL, path);
    stop_on(!S_ISREG(facts.st_mode) ? "this is not a file" : !facts.st_size ? "the file is empty" : NULL, path);
    void *content = mmap(NULL, *size = (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    stop_on(content == MAP_FAILED ? strerror(errno) : NULL, path);
    close(file);
    return content;
}

static int count_threads(void) {
    const char *text = getenv("RUSHLIGHT_NUM_THREADS");
    if (!text || !*text) return 1;
    char *rest;
    const long count = strtol(text, &rest, 10);
    stop_on(*rest || count < 1 || count > RL_MAX_THREADS ? "this is no number of threads" : NULL, text);
    return (int)count;
}

static void refuse_to_overwrite(const char *output, const char *source) {
    struct stat first, second;
    if (stat(output, &first) || stat(source, &second) || !S_ISREG(first.st_mode)) return;
    if (first.st_dev == second.st_dev && first.st_ino == second.st_ino) stop_on("this is also read", output);
}

int main(int count, char **arguments) {
    if (count != 2 + INPUTS + OUTPUTS) {
        fputs("usage: @NAME@-run @NAME@.weights IN.npy... OUT.npy...\n", stderr);
        for (int number = 0; number < INPUTS + OUTPUTS; number++) fprintf(stderr, "  %s\n", PORTS[number]);
        return 2;
    }
    char **input_paths = arguments + 2, **output_paths = input_paths + INPUTS;
    for (int number = 0; number < OUTPUTS; number++)
        for (char **source = arguments + 1; source < output_paths; source++)
            refuse_to_overwrite(output_paths[number], *source);
    for (int number = 0; number < INPUTS; number++)
        stop_on(npy_load(&inputs[number], input_paths[number]), input_paths[number]);

    /* Ask how much memory these inputs need, and get it. */
    const int threads = count_threads();
    size_t arena_size, weights_size;
    check(@NAME@_arena_size(inputs, INPUTS, threads, &arena_size, &details));
    check_tensor(rl_empty(&arena, RL_UINT8, 1, (int64_t[]){(int64_t)arena_size}));
    check(@NAME@_output_shapes(inputs, INPUTS, outputs, OUTPUTS, &details));
    for (int number = 0; number < OUTPUTS; number++)
        check_tensor(rl_empty_like(&outputs[number], &outputs[number]));

    /* Open once, run as often as you like, and close. */
    void *weights = map_file(arguments[1], &weights_size);
    @NAME@_instance *model;
    check(@NAME@_open(&model, weights, weights_size, arena.data, arena_size, threads, &details));
    const rl_status status = @NAME@_run(model, inputs, INPUTS, outputs, OUTPUTS, &details);
    @NAME@_close(model);
    munmap(weights, weights_size);
    check(status);

    for (int number = 0; number < OUTPUTS; number++) {
        stop_on(npy_save(&outputs[number], output_paths[number]), output_paths[number]);
        rl_free(&outputs[number]);
    }
    for (int number = 0; number < INPUTS; number++) rl_free(&inputs[number]);
    rl_free(&arena);
    return 0;
}
