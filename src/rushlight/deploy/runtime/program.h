/* The tables that describe a model, and how its host reports an error.
 *
 * The model's own C file includes this and the host's files. All of it is static there, so each
 * model of a program keeps the host that it was built for.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../rushlight.h"

/* Formulas, symbols and buffers go by their places in their tables. */
enum { NONE = -1 };

/* The operands are earlier formulas, but `left` is the value of a CONSTANT and the symbol of a SYMBOL. */
typedef struct {
    enum { CONSTANT, SYMBOL, ADD, MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM } kind;
    int32_t right;
    int64_t left;
} formula_row;

/* A formula for each axis. */
typedef const int32_t *shape_row;

typedef struct {
    int32_t bound; /* A formula over earlier symbols, or NONE if no memory depends on this one. */
    int32_t slot;  /* Where the context holds its value. */
} symbol_row;

/* The first symbol is the number of threads. */
enum { THREADS_SYMBOL = 0 };

typedef struct {
    enum { INPUT, OUTPUT, WEIGHT, STATE, BLOCK } kind;
    int32_t bytes; /* A formula. */
    int64_t place; /* The number of an input or an output, or an offset in the weights file. */
} buffer_row;

/* A text, and then the value of a slot of the context. A message ends with a slot of NONE. */
typedef struct {
    const char *text;
    int32_t slot;
} phrase_row;
typedef const phrase_row *message_row;
typedef const char *text_row;

typedef void driver_function(int64_t *context);
/* The CRC-32 of a positive multiple of 16 bytes. */
typedef uint32_t checksum_function(const void *data, int64_t bytes);

/* The generated thread pool. A worker runs `work` on its record, until `stop_workers` of the pool. */
typedef void loop_function(int64_t *pool, void (*task)(void), int64_t *context, int64_t count);
typedef void pool_function(int64_t *slots);
typedef struct {
    loop_function *parallel_for;
    pool_function *work, *stop_workers;
} pool_code;

/* A bit that must be set in one of the words that describe the processor. */
typedef struct {
    const char *name;
    int32_t word, bit;
} feature_row;

typedef struct {
    rl_description description;
    uint8_t identity[32];
    driver_function *driver;
    checksum_function *checksum;
    pool_code pool;
    size_t symbol_count, buffer_count, feature_count, slot_count;
    const formula_row *formulas;
    const symbol_row *symbols;
    const buffer_row *buffers;
    const feature_row *features;
    const shape_row *input_shapes, *output_shapes;
    /* The context has each buffer's address, and from the buffer `first_block` on its capacity. */
    size_t first_block, first_address, first_capacity;
    const message_row *stops;
    const text_row *checks;
    const int32_t *first_checks; /* For each launch, where its own begin in `checks`. */
    int32_t stage_bytes;         /* The formula of the memory that the neediest stage works in. */
    int32_t generator;           /* The buffer of the random stream's seed and counter, or NONE. */
} program_tables;

#define TRY(call)                         \
    do {                                  \
        const rl_status outcome = (call); \
        if (outcome) return outcome;      \
    } while (0)

__attribute__((format(printf, 2, 3))) static void say(rl_error *error, const char *format, ...) {
    if (!error) return;
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    /* Names come from the model, and a terminal would obey the control characters in them. */
    for (unsigned char *text = (unsigned char *)error->message; *text; text++) {
        if (text[0] == 0xC2 && text[1] >= 0x80 && text[1] < 0xA0) text[0] = text[1] = '?';
        if (text[0] < ' ' || text[0] == 0x7F) text[0] = '?';
    }
}

#define FAIL(error, status, ...) (say(error, __VA_ARGS__), (status))
