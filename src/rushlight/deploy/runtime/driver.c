/* Calling the generated driver: filling its context, and wording its failures. */

/* This lies at the start of the arena, and its arrays after it. */
typedef struct {
    const program_tables *program;
    const char *weights;
    int threads;
    bool is_running;
    int64_t *pool;
    range *sizes;
    int64_t *context;
    size_t arena_size;
    char *after_states;
} instance_state;

static void *address_of(const instance_state *self, int32_t buffer) {
    return (void *)(intptr_t)self->context[self->program->first_address + (size_t)buffer];
}

/* Every block gets the most that it can need at these sizes, so the driver never has to ask for memory.
 * The addresses of the weights and the states stay as they were set when the instance was opened. */
static void fill_context(instance_state *self, const rl_tensor *inputs, const rl_tensor *outputs) {
    const program_tables *program = self->program;
    int64_t *context = self->context;
    char *unused = self->after_states;
    memset(context, 0, program->first_address * sizeof *context);
    for (size_t symbol = 0; symbol < program->symbol_count; symbol++)
        context[program->symbols[symbol].slot] = self->sizes[symbol].low;
    for (size_t number = 0; number < program->buffer_count; number++) {
        const buffer_row *buffer = &program->buffers[number];
        int64_t *address = &context[program->first_address + number];
        if (buffer->kind == INPUT) *address = (intptr_t)inputs[buffer->place].data;
        if (buffer->kind == OUTPUT) *address = (intptr_t)outputs[buffer->place].data;
        if (number < program->first_block) continue;
        const int64_t bytes = at_most(program, self->sizes, buffer->bytes);
        context[program->first_capacity + number - program->first_block] = bytes;
        if (buffer->kind == BLOCK) *address = (intptr_t)unused, unused += bytes;
    }
    context[SLOT_ARENA] = (intptr_t)unused;
    context[SLOT_ARENA_BYTES] = at_most(program, self->sizes, program->stage_bytes);
    context[SLOT_PARALLEL_FOR] = (intptr_t)program->pool.parallel_for;
    context[SLOT_POOL] = (intptr_t)self->pool;
}

static rl_status fail_at_stop(const instance_state *self, rl_status status, rl_error *error) {
    char text[sizeof error->message];
    size_t used = 0;
    const phrase_row *phrase = self->program->stops[self->context[SLOT_CHECK]];
    for (; phrase->slot != NONE && used < sizeof text; phrase++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRId64, phrase->text,
                                 self->context[phrase->slot]);
    if (used < sizeof text) snprintf(text + used, sizeof text - used, "%s", phrase->text);
    return FAIL(error, status, "%s", text);
}

static const char *failed_check(const instance_state *self) {
    const program_tables *program = self->program;
    return program->checks[program->first_checks[self->context[SLOT_LAUNCH]] + self->context[SLOT_CHECK]];
}

/* After a success, every size that the outputs have is known. */
static rl_status call_driver(instance_state *self, rl_error *error) {
    const program_tables *program = self->program;
    int64_t *context = self->context;
    program->driver(context);
    switch (context[SLOT_STATUS]) {
    case STATUS_OK: break;
    case STATUS_GUARD_FAILED: return fail_at_stop(self, RL_GUARD_FAILED, error);
    case STATUS_PAST_BOUND: return fail_at_stop(self, RL_PAST_BOUND, error);
    case STATUS_TOO_LARGE: return fail_at_stop(self, RL_OVERFLOW, error);
    case STATUS_BAD_VALUE: return FAIL(error, RL_BAD_VALUE, "%s", failed_check(self));
    case STATUS_DIVISION_BY_ZERO:
        return FAIL(error, RL_DIVISION_BY_ZERO, "integer division by zero%s", failed_check(self));
    case STATUS_INDEX_OUT_OF_RANGE:
        return FAIL(error, RL_INDEX_OUT_OF_RANGE,
                    "index %" PRId64 " is out of range for an axis of size %" PRId64 "%s",
                    context[SLOT_VALUE], context[SLOT_BOUND], failed_check(self));
    default: /* A branch is about to write an output, whose size would be checked only afterwards. */
        return FAIL(error, RL_PAST_BOUND, "a tensor needs %" PRId64 " bytes, which is past its bound",
                    context[SLOT_VALUE]);
    }
    for (size_t symbol = 0; symbol < program->symbol_count; symbol++)
        self->sizes[symbol].low = self->sizes[symbol].high = context[program->symbols[symbol].slot];
    return RL_OK;
}
