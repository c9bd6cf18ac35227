/* Taking a program's steps, once its sizes are bound and its buffers placed. */

/* This lies at the start of the arena, and its arrays after it. */
typedef struct {
    const program_tables *program;
    const char *weights;
    int threads;
    bool is_running;
    thread_pool *pool;
    range *sizes;
    char **buffers, **blocks;
    int64_t *context;
    size_t arena_size;
    char *first_block, *stage_memory;
} instance_state;

static int64_t size_now(const instance_state *self, int32_t formula) {
    return at_most(self->program, self->sizes, formula);
}

/* An empty tensor may have no address, which `memcpy` must never be given. */
static void copy_bytes(char *destination, int64_t offset, const char *source, int64_t count) {
    if (count) memcpy(destination + offset, source, (size_t)count);
}

static rl_status call_stage(instance_state *self, const step_row *step, rl_error *error) {
    const number_list symbols = step->as.call.symbols, buffers = step->as.call.buffers;
    int64_t *context = self->context, *slot = context + HEADER_SLOTS;
    memset(context, 0, HEADER_SLOTS * sizeof *context);
    context[SLOT_ARENA] = (intptr_t)self->stage_memory;
    context[SLOT_THREADS] = self->threads;
    context[SLOT_PARALLEL_FOR] = (intptr_t)parallel_for;
    context[SLOT_POOL] = (intptr_t)self->pool;
    for (size_t place = 0; place < symbols.count; place++) *slot++ = self->sizes[symbols.items[place]].low;
    for (size_t place = 0; place < buffers.count; place++)
        *slot++ = (intptr_t)self->buffers[buffers.items[place]];
    self->program->functions[step->as.call.function](context, 0, step->as.call.launch_count);
    if (context[SLOT_STATUS] == STATUS_OK) return RL_OK;
    const int64_t check = step->as.call.first_checks.items[context[SLOT_LAUNCH]] + context[SLOT_CHECK];
    const char *place = self->program->texts[check];
    if (context[SLOT_STATUS] == STATUS_BAD_VALUE) return FAIL(error, RL_BAD_VALUE, "%s", place);
    if (context[SLOT_STATUS] == STATUS_DIVISION_BY_ZERO)
        return FAIL(error, RL_DIVISION_BY_ZERO, "integer division by zero%s", place);
    return FAIL(error, RL_INDEX_OUT_OF_RANGE,
                "index %" PRId64 " is out of range for an axis of size %" PRId64 "%s", context[SLOT_VALUE],
                context[SLOT_BOUND], place);
}

static rl_status read_size(instance_state *self, const step_row *step, rl_error *error) {
    const int32_t symbol = step->as.read_size.symbol;
    const char *name = self->program->symbols[symbol].name,
               *place = self->program->texts[step->as.read_size.place];
    int64_t size;
    memcpy(&size, self->buffers[step->as.read_size.source], sizeof size);
    if (size < 0)
        return FAIL(error, RL_GUARD_FAILED, "the build assumed that %s >= 0, but it is %" PRId64 "%s", name,
                    size, place);
    /* Memory was laid out for this range. */
    if (size > self->sizes[symbol].high)
        return FAIL(error, RL_PAST_BOUND, "%s is %" PRId64 ", but its bound is %" PRId64 "%s", name, size,
                    self->sizes[symbol].high, place);
    self->sizes[symbol] = (range){size, size};
    return RL_OK;
}

static rl_status stack_row(instance_state *self, const step_row *step, int64_t row, rl_error *error) {
    const int64_t bytes = size_now(self, step->as.stack.bytes), room = size_now(self, step->as.stack.room);
    if (row >= room)
        return FAIL(error, RL_PAST_BOUND, "a loop takes more steps than its bound of %" PRId64 "%s", room,
                    self->program->texts[step->as.stack.place]);
    copy_bytes(self->buffers[step->as.stack.destination], row * bytes, self->buffers[step->as.stack.source],
               bytes);
    return RL_OK;
}

/* The indices of the true elements, a row for each. An earlier stage has counted them. */
static void find_nonzero(instance_state *self, const step_row *step) {
    const int64_t rank = (int64_t)step->as.nonzero.shape.count,
                  count = size_now(self, step->as.nonzero.count);
    const char *mask = self->buffers[step->as.nonzero.source];
    int64_t *rows = (void *)self->buffers[step->as.nonzero.destination], shape[rank + 1], total = 1;
    for (int64_t axis = 0; axis < rank; axis++) {
        shape[axis] = size_now(self, step->as.nonzero.shape.items[axis]);
        total = clamped_product(total, shape[axis]);
    }
    for (int64_t position = 0, found = 0; position < total && found < count; position++) {
        if (!mask[position]) continue;
        for (int64_t axis = rank - 1, rest = position; axis >= 0; rest /= shape[axis--])
            rows[found * rank + axis] = rest % shape[axis];
        found++;
    }
}

/* `turn` counts the steps of the innermost loop around these. */
static rl_status take_steps(instance_state *self, const step_row *step, size_t count, int64_t turn,
                            rl_error *error) {
    for (const step_row *stop = step + count; step < stop; step++) {
        switch (step->kind) {
        case CALL: TRY(call_stage(self, step, error)); break;
        case READ_SIZE: TRY(read_size(self, step, error)); break;
        case GUARD: TRY(check_guard(self->program, self->sizes, step, error)); break;
        case STACK: TRY(stack_row(self, step, turn, error)); break;
        case NONZERO: find_nonzero(self, step); break;
        case COPY:
            copy_bytes(self->buffers[step->as.copy.destination], 0, self->buffers[step->as.copy.source],
                       size_now(self, step->as.copy.bytes));
            break;
        case LOOP: {
            const int32_t condition = step->as.loop.condition;
            const int64_t turns = size_now(self, step->as.loop.count);
            for (int64_t done = 0; done < turns && (condition == NONE || *self->buffers[condition]); done++)
                TRY(take_steps(self, step + 1, (size_t)step->as.loop.length, done, error));
            step += step->as.loop.length;
        }
        }
    }
    return RL_OK;
}
