/* @NOTICE@
 *
@SUMMARY@
 *
 * Inputs and outputs are arrays of tensors, in the order above. `error` may be NULL.
 */
#ifndef RUSHLIGHT_MODEL_@NAME@_H
#define RUSHLIGHT_MODEL_@NAME@_H

#include "rushlight.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { @NAME@_input_count = @INPUT_COUNT@, @NAME@_output_count = @OUTPUT_COUNT@ };

/* One thread at a time may run an instance. Any number of instances may run at once, and share weights. */
typedef struct @NAME@_instance @NAME@_instance;

/* The names, dtypes and largest shapes of the inputs and the outputs. */
const rl_description *@NAME@_describe(void);

/* The next two read only the inputs' dtypes and shapes. With NULL and 0 in their place, the answer is enough
 * for all inputs within the bounds. */

/* The bytes of the arena that a run needs with this many threads, the caller's included. */
rl_status @NAME@_arena_size(const rl_tensor *inputs, size_t input_count, int threads, size_t *size,
    rl_error *error);

/* Overwrite `outputs` with tensors that have a dtype and a shape but no memory, for `rl_empty_like`. A size
 * that depends on data is given as the most that it can be. */
rl_status @NAME@_output_shapes(const rl_tensor *inputs, size_t input_count, rl_tensor *outputs,
    size_t output_count, rl_error *error);

/* Make an instance inside `arena`, and start its threads. `weights` are the bytes of @NAME@.weights, and are
 * only read, here in full for their checksum. Both are aligned to RL_ALIGNMENT, and must stay until the
 * instance is closed. */
rl_status @NAME@_open(@NAME@_instance **instance, const void *weights, size_t weights_size, void *arena,
    size_t arena_size, int threads, rl_error *error);

/* Run once, and allocate nothing. All tensors are row-major. Each output has its dtype, memory of its own,
 * and the capacity for what `@NAME@_output_shapes` says; the run gives it its shape. After a failure the
 * outputs' values mean nothing, and the instance can run again. */
rl_status @NAME@_run(@NAME@_instance *instance, const rl_tensor *inputs, size_t input_count,
    rl_tensor *outputs, size_t output_count, rl_error *error);

/* Restart the model's random numbers, as `rushlight.manual_seed` would. An instance opens with the seed 0. */
rl_status @NAME@_seed(@NAME@_instance *instance, uint64_t seed, rl_error *error);

/* Stop the threads, after the last run has returned. The arena and the weights are then the caller's again. */
void @NAME@_close(@NAME@_instance *instance);

#ifdef __cplusplus
}
#endif

#endif
