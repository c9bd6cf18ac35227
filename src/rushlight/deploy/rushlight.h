/* Tensors, errors and descriptions: what all models that Rushlight builds have in common.
 *
 * Nothing declared here changes between releases, so libraries of different ages link into one program.
 */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RL_MAX_RANK 16
#define RL_MAX_THREADS 1024
/* Of weights and arenas. A tensor's data need only be aligned to its elements. */
#define RL_ALIGNMENT 64

/* Errors. A later release may add codes. */

typedef int32_t rl_status;
enum {
    RL_OK = 0,
    RL_BAD_ARGUMENT = 1,
    RL_BAD_DTYPE = 2,
    RL_BAD_SHAPE = 3,
    RL_BAD_WEIGHTS = 4,
    RL_PAST_BOUND = 5,   /* A size is greater than the bound that the model was built with. */
    RL_GUARD_FAILED = 6, /* Sizes or a branch differ from what the build assumed. */
    RL_INDEX_OUT_OF_RANGE = 7,
    RL_DIVISION_BY_ZERO = 8,
    RL_TOO_SMALL = 9, /* An arena or a tensor has too little room. */
    RL_MISALIGNED = 10,
    RL_OVERFLOW = 11,
    RL_OUT_OF_MEMORY = 12,
    RL_UNSUPPORTED_PROCESSOR = 13,
    RL_BUSY = 14,     /* Another thread is running this instance. */
    RL_BAD_VALUE = 15 /* An operation refuses its data, such as a probability above 1. */
};

/* A model's function that fails says why here, with the names and the values. NULL will do instead. */
typedef struct rl_error {
    char message[512];
} rl_error;

/* What a code means, in a few words. */
const char *rl_status_message(rl_status status);

/* Dtypes, by their numbers in ONNX. A bool is one byte, 0 or 1. */

typedef int32_t rl_dtype;
enum {
    RL_FLOAT32 = 1,
    RL_UINT8 = 2,
    RL_INT8 = 3,
    RL_UINT16 = 4,
    RL_INT16 = 5,
    RL_INT32 = 6,
    RL_INT64 = 7,
    RL_BOOL = 9,
    RL_FLOAT16 = 10,
    RL_FLOAT64 = 11,
    RL_UINT32 = 12,
    RL_UINT64 = 13,
    RL_BFLOAT16 = 16
};

/* The bytes of one element, or 0 if this is no dtype. */
size_t rl_dtype_size(rl_dtype dtype);
const char *rl_dtype_name(rl_dtype dtype);

/* A value for any dtype. Integers never pass through a float, so all 64 bits are kept. */
typedef struct rl_number {
    rl_dtype dtype; /* RL_FLOAT64, RL_INT64 or RL_UINT64. */
    union {
        double float64;
        int64_t int64;
        uint64_t uint64;
    } as;
} rl_number;

rl_number rl_float(double value);
rl_number rl_int(int64_t value);
rl_number rl_uint(uint64_t value);

/* Tensors. */

typedef void (*rl_deleter)(void *data, void *context);

/* Read the fields freely, and leave setting them to the functions below. */
typedef struct rl_tensor {
    void *data;
    size_t capacity; /* The bytes at `data`. */
    rl_dtype dtype;
    int32_t rank;
    int64_t shape[RL_MAX_RANK];
    int64_t strides[RL_MAX_RANK]; /* In elements, and never negative. */
    rl_deleter deleter;           /* What `rl_free` calls, if anything. */
    void *deleter_context;
} rl_tensor;

/* A stream of random numbers: {seed, 0} is the one that `rushlight.manual_seed(seed)` starts. */
typedef struct rl_generator {
    uint64_t seed, counter;
} rl_generator;

/* Each of these overwrites `*result` without freeing it, and after a failure leaves it all zero. A new
 * tensor is row-major unless it is given strides. A value that an integer dtype cannot hold is refused. */

rl_status rl_empty(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape);
rl_status rl_zeros(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape);
rl_status rl_ones(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape);
rl_status rl_full(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape, rl_number value);
rl_status rl_scalar(rl_tensor *result, rl_dtype dtype, rl_number value);

/* These read only the dtype and the shape of `other`, which may be `result` itself. */
rl_status rl_empty_like(rl_tensor *result, const rl_tensor *other);
rl_status rl_zeros_like(rl_tensor *result, const rl_tensor *other);
rl_status rl_ones_like(rl_tensor *result, const rl_tensor *other);
rl_status rl_full_like(rl_tensor *result, const rl_tensor *other, rl_number value);

rl_status rl_empty_strided(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape,
                           const int64_t *strides);
rl_status rl_full_strided(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape,
                          const int64_t *strides, rl_number value);

/* Floats that are uniform in [0, 1); floats that are standard normal; integers in [low, high). */
rl_status rl_rand(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape, rl_generator *generator);
rl_status rl_randn(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape,
                   rl_generator *generator);
rl_status rl_randint(rl_tensor *result, rl_dtype dtype, int rank, const int64_t *shape, int64_t low,
                     int64_t high, rl_generator *generator);

/* A tensor over the caller's memory. `strides` and `deleter` may be NULL. A failure calls no deleter. */
rl_status rl_from_blob(rl_tensor *result, void *data, rl_dtype dtype, int rank, const int64_t *shape,
                       const int64_t *strides, rl_deleter deleter, void *context);

/* Give a tensor a new row-major shape within its capacity. No byte moves, and a failure changes nothing. */
rl_status rl_resize(rl_tensor *tensor, int rank, const int64_t *shape);

/* Copy between tensors of one dtype and shape and of any strides, whose memory does not overlap. */
rl_status rl_copy(rl_tensor *destination, const rl_tensor *source);

/* The number of elements, or -1 if the shape is not valid. */
int64_t rl_numel(const rl_tensor *tensor);

/* Call the deleter and zero the tensor. That does nothing to NULL, or a second time. */
void rl_free(rl_tensor *tensor);

/* Descriptions. They are constants of a library, and a later release may add fields to `rl_description`. */

typedef struct rl_port {
    const char *name;
    rl_dtype dtype;
    int32_t rank;
    const int64_t *max_shape;
    /* For each axis NULL if its size is fixed, and else a name such as "batch" or a formula of names. */
    const char *const *axis_names;
} rl_port;

typedef struct rl_description {
    const char *name;
    const char *target;
    size_t weights_size; /* Of the whole file. */
    size_t input_count, output_count;
    const rl_port *inputs, *outputs;
} rl_description;

#ifdef __cplusplus
}
#endif

#endif
