/* The tables that describe a model, and how the interpreter reports an error.
 *
 * The model's own C file includes this and the interpreter's files. All of it is static there, so each
 * model of a program keeps the interpreter that it was built for.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../rushlight.h"

/* Formulas, symbols and buffers go by their places in their tables. */
typedef struct {
    size_t count;
    const int32_t *items;
} number_list;

enum { NONE = -1 };

/* The operands are earlier formulas, but `left` is the value of a CONSTANT and the symbol of a SYMBOL. */
typedef struct {
    enum { CONSTANT, SYMBOL, ADD, MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM } kind;
    int32_t right;
    int64_t left;
} formula_row;

typedef struct {
    const char *name;
    int32_t bound; /* A formula over earlier symbols, or NONE if no memory depends on this one. */
} symbol_row;

typedef struct {
    enum { INPUT, OUTPUT, WEIGHT, STATE, TEMPORARY } kind;
    int32_t bytes;  /* A formula. */
    int32_t number; /* Of the input, of the output, or of the block that holds a state or a temporary. */
    int64_t offset; /* In the weights file, of a weight or of a state's first value. */
} buffer_row;

typedef void stage_function(int64_t *context, int64_t first_launch, int64_t stop_launch);
typedef stage_function *function_row;
typedef const char *text_row;
/* The CRC-32 of a positive multiple of 16 bytes. */
typedef uint32_t checksum_function(const void *data, int64_t bytes);

typedef struct {
    enum { CALL, READ_SIZE, GUARD, COPY, STACK, NONZERO, LOOP } kind;
    union {
        struct {
            int32_t function, launch_count, block_bytes, scratch_bytes;
            number_list symbols, buffers;
            number_list first_checks; /* For each launch, where the places of its checks begin in `texts`. */
        } call;
        struct {
            int32_t source, symbol, place;
        } read_size;
        struct {
            int32_t difference, may_be_negative, may_be_zero, may_be_positive, text;
        } guard;
        struct {
            int32_t source, destination, bytes;
        } copy;
        struct {
            int32_t source, destination, bytes, room, place;
        } stack; /* A copy to the row of the innermost loop's step. */
        struct {
            int32_t source, destination, count;
            number_list shape;
        } nonzero;
        struct {
            int32_t count, condition, length;
        } loop; /* The body is the next `length` steps. */
    } as;
} step_row;

/* A bit that must be set in one of the words that describe the processor. */
typedef struct {
    const char *name;
    int32_t word, bit;
} feature_row;

typedef struct {
    rl_description description;
    uint8_t identity[32];
    checksum_function *checksum;
    size_t symbol_count, buffer_count, step_count, feature_count, slot_count;
    const formula_row *formulas;
    const symbol_row *symbols;
    const buffer_row *buffers;
    const step_row *steps;
    const feature_row *features;
    const number_list *input_shapes, *output_shapes;
    number_list blocks; /* The bytes of each. The states' come first, and so never move. */
    const function_row *functions;
    const text_row *texts;
    int32_t generator; /* The buffer of the random stream's seed and counter, or NONE. */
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
