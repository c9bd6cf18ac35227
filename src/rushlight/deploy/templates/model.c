/* @NOTICE@ */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#ifndef __@ARCHITECTURE@__
#error "The kernels are for @ARCHITECTURE@: choose a compiler for that, or build the model for another target."
#endif

#include "@NAME@.h"

@CONSTANTS@

#include "runtime/program.h"

#include "runtime/sizes.c"
#include "runtime/processor.c"
#include "runtime/pool.c"
#include "runtime/driver.c"
#include "runtime/instances.c"

__attribute__((visibility("hidden"))) driver_function rl_driver_of_@NAME@;
__attribute__((visibility("hidden"))) checksum_function rl_checksum_of_@NAME@;
__attribute__((visibility("hidden"))) loop_function rl_parallel_for_of_@NAME@;
__attribute__((visibility("hidden"))) pool_function rl_work_of_@NAME@, rl_stop_workers_of_@NAME@;

@TABLES@

const rl_description *@NAME@_describe(void) { return &PROGRAM.description; }

rl_status @NAME@_arena_size(const rl_tensor *inputs, size_t input_count, int threads, size_t *size,
    rl_error *error) {
    return measure_arena(&PROGRAM, inputs, input_count, threads, size, error);
}

rl_status @NAME@_output_shapes(const rl_tensor *inputs, size_t input_count, rl_tensor *outputs,
    size_t output_count, rl_error *error) {
    return shape_outputs(&PROGRAM, inputs, input_count, outputs, output_count, error);
}

rl_status @NAME@_open(@NAME@_instance **instance, const void *weights, size_t weights_size, void *arena,
    size_t arena_size, int threads, rl_error *error) {
    if (!instance) return FAIL(error, RL_BAD_ARGUMENT, "the place for the instance is NULL");
    const rl_status status = open_in_arena(&PROGRAM, weights, weights_size, arena, arena_size, threads, error);
    *instance = status ? NULL : arena;
    return status;
}

rl_status @NAME@_run(@NAME@_instance *instance, const rl_tensor *inputs, size_t input_count,
    rl_tensor *outputs, size_t output_count, rl_error *error) {
    return run_exclusively(&PROGRAM, (void *)instance, inputs, input_count, outputs, output_count, error);
}

rl_status @NAME@_seed(@NAME@_instance *instance, uint64_t seed, rl_error *error) {
    return restart_generator(&PROGRAM, (void *)instance, seed, error);
}

void @NAME@_close(@NAME@_instance *instance) { shut_down(&PROGRAM, (void *)instance); }
