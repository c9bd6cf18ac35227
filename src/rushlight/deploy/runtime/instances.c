/* What a model's functions do: check what the caller gives, lay out the arena, and call the driver. */

typedef struct {
    char magic[8];
    uint32_t version, checksum; /* Of all that follows it. */
    uint64_t size;
    uint8_t identity[32];
    uint64_t has_checksum;
} weights_header;

static rl_status check_weights(const program_tables *program, const void *weights, size_t size,
                               rl_error *error) {
    const size_t expected = program->description.weights_size;
    weights_header header;
    if (!weights) return FAIL(error, RL_BAD_ARGUMENT, "the weights are NULL");
    if (size < sizeof header)
        return FAIL(error, RL_BAD_WEIGHTS, "the weights have %zu bytes, and should have %zu", size, expected);
    memcpy(&header, weights, sizeof header);
    if (memcmp(header.magic, WEIGHTS_MAGIC, sizeof header.magic))
        return FAIL(error, RL_BAD_WEIGHTS, "this is not a file of Rushlight's weights");
    if (header.version != WEIGHTS_VERSION)
        return FAIL(error, RL_BAD_WEIGHTS,
                    "the weights are of version %" PRIu32 ", and this library reads version %d",
                    header.version, WEIGHTS_VERSION);
    if (memcmp(header.identity, program->identity, sizeof header.identity))
        return FAIL(error, RL_BAD_WEIGHTS, "the weights are of another model, or of another build of %s",
                    program->description.name);
    if (size < expected)
        return FAIL(error, RL_BAD_WEIGHTS, "the weights have %zu bytes, and should have %zu", size, expected);
    if (header.size != expected) return FAIL(error, RL_BAD_WEIGHTS, "the header of the weights is damaged");
    if ((uintptr_t)weights % RL_ALIGNMENT)
        return FAIL(error, RL_MISALIGNED, "the weights must be aligned to %d bytes", RL_ALIGNMENT);
    /* Either field asks for the check, so that damage to one of them does not turn it off. */
    const size_t start = offsetof(weights_header, size);
    if ((header.has_checksum || header.checksum) &&
        header.checksum != program->checksum((const char *)weights + start, (int64_t)(expected - start)))
        return FAIL(error, RL_BAD_WEIGHTS, "the weights are damaged: they do not match their checksum");
    return RL_OK;
}

static rl_status check_threads(int threads, rl_error *error) {
    if (threads >= 1 && threads <= MOST_THREADS) return RL_OK;
    return FAIL(error, RL_BAD_ARGUMENT, "the number of threads must be from 1 to %d, got %d", MOST_THREADS,
                threads);
}

static bool overlap(const void *first, size_t first_size, const void *second, size_t second_size) {
    const uintptr_t a = (uintptr_t)first, b = (uintptr_t)second;
    return first_size && second_size && (a < b ? b - a < first_size : a - b < second_size);
}

/* The arena. */

/* Where each part of an instance begins, and where they all end. */
typedef struct {
    size_t pool, sizes, context, end;
} instance_layout;

static instance_layout lay_out_parts(const program_tables *program, int threads) {
    instance_layout at;
    at.pool = aligned(sizeof(instance_state));
    at.sizes = at.pool + aligned(pool_bytes(threads));
    at.context = aligned(at.sizes + program->symbol_count * sizeof(range));
    at.end = aligned(at.context + program->slot_count * sizeof(int64_t));
    return at;
}

static rl_status measure(const program_tables *program, const range *sizes, int threads, size_t *size,
                         rl_error *error) {
    const int64_t own = (int64_t)lay_out_parts(program, threads).end;
    const int64_t total = clamped_sum(own, working_bytes(program, sizes));
    if (total == ENDLESS) return FAIL(error, RL_OVERFLOW, "the size of the arena overflows");
    *size = (size_t)total;
    return RL_OK;
}

static rl_status measure_arena(const program_tables *program, const rl_tensor *inputs, size_t input_count,
                               int threads, size_t *size, rl_error *error) {
    range sizes[program->symbol_count];
    if (!size) return FAIL(error, RL_BAD_ARGUMENT, "the place for the size is NULL");
    *size = 0;
    TRY(check_threads(threads, error));
    TRY(bind_sizes(program, inputs, input_count, threads, sizes, error));
    return measure(program, sizes, threads, size, error);
}

static rl_status check_output_array(const program_tables *program, const rl_tensor *outputs, size_t count,
                                    rl_error *error) {
    const size_t expected = program->description.output_count;
    if (!outputs) return FAIL(error, RL_BAD_ARGUMENT, "the outputs are NULL");
    if (count != expected)
        return FAIL(error, RL_BAD_ARGUMENT, "the model gives %zu outputs, got %zu", expected, count);
    return RL_OK;
}

static rl_status shape_outputs(const program_tables *program, const rl_tensor *inputs, size_t input_count,
                               rl_tensor *outputs, size_t output_count, rl_error *error) {
    range sizes[program->symbol_count];
    TRY(check_output_array(program, outputs, output_count, error));
    TRY(bind_sizes(program, inputs, input_count, 1, sizes, error));
    for (size_t number = 0; number < output_count; number++)
        TRY(shape_output(program, sizes, number, &outputs[number], error));
    return RL_OK;
}

/* Opening and closing. */

/* Give the context the addresses that never change. The states come first in the arena. */
static rl_status place_weights(instance_state *self, size_t used, rl_error *error) {
    const program_tables *program = self->program;
    for (size_t number = 0; number < program->buffer_count; number++) {
        const buffer_row *buffer = &program->buffers[number];
        if (buffer->kind != WEIGHT && buffer->kind != STATE) continue;
        const char *address = self->weights + buffer->place;
        if (buffer->kind == STATE) {
            const size_t bytes = fixed_bytes(program, buffer);
            if (self->arena_size - used < aligned(bytes))
                return FAIL(error, RL_TOO_SMALL, "an arena of %zu bytes cannot hold the model's state",
                            self->arena_size);
            address = memcpy((char *)self + used, address, bytes);
            used += aligned(bytes);
        }
        self->context[program->first_address + number] = (intptr_t)address;
    }
    self->after_states = (char *)self + used;
    return RL_OK;
}

static rl_status open_in_arena(const program_tables *program, const void *weights, size_t weights_size,
                               char *arena, size_t arena_size, int threads, rl_error *error) {
    TRY(check_processor(program, error));
    TRY(check_weights(program, weights, weights_size, error));
    TRY(check_threads(threads, error));
    const instance_layout at = lay_out_parts(program, threads);
    if (!arena) return FAIL(error, RL_BAD_ARGUMENT, "the arena is NULL");
    if ((uintptr_t)arena % RL_ALIGNMENT)
        return FAIL(error, RL_MISALIGNED, "the arena must be aligned to %d bytes", RL_ALIGNMENT);
    if (arena_size < at.end)
        return FAIL(error, RL_TOO_SMALL, "an arena of %zu bytes is too small for any run", arena_size);
    if (overlap(arena, arena_size, weights, program->description.weights_size))
        return FAIL(error, RL_BAD_ARGUMENT, "the arena overlaps the weights");
    instance_state *self = (void *)arena;
    *self = (instance_state){
        .program = program,
        .weights = weights,
        .threads = threads,
        .pool = (void *)(arena + at.pool),
        .sizes = (void *)(arena + at.sizes),
        .context = (void *)(arena + at.context),
        .arena_size = arena_size,
    };
    TRY(place_weights(self, at.end, error));
    start_pool(&program->pool, self->pool, threads);
    return RL_OK;
}

/* Have the instance to ourselves until `release`. */
static rl_status acquire(const program_tables *program, instance_state *self, rl_error *error) {
    if (!self || self->program != program) return FAIL(error, RL_BAD_ARGUMENT, "the instance is not open");
    if (__atomic_exchange_n(&self->is_running, true, __ATOMIC_ACQUIRE))
        return FAIL(error, RL_BUSY, "another thread is running this instance");
    return RL_OK;
}

static void release(instance_state *self) { __atomic_store_n(&self->is_running, false, __ATOMIC_RELEASE); }

static void shut_down(const program_tables *program, instance_state *self) {
    if (!self || self->program != program) return;
    stop_pool(&program->pool, self->pool, self->threads);
    self->program = NULL;
}

static rl_status restart_generator(const program_tables *program, instance_state *self, uint64_t seed,
                                   rl_error *error) {
    const rl_generator fresh = {seed, 0};
    TRY(acquire(program, self, error));
    if (program->generator != NONE) memcpy(address_of(self, program->generator), &fresh, sizeof fresh);
    release(self);
    return RL_OK;
}

/* Running. */

static bool is_row_major(const rl_tensor *tensor) {
    const int64_t count = rl_numel(tensor);
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; count > 0 && axis >= 0; stride *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return false;
    return count >= 0;
}

static size_t bytes_of(const rl_tensor *tensor) {
    return (size_t)clamped_product(rl_numel(tensor), (int64_t)rl_dtype_size(tensor->dtype));
}

static rl_status check_tensor(const instance_state *self, const char *role, const char *name,
                              const rl_tensor *tensor, size_t bytes, rl_error *error) {
    const size_t room = tensor->data ? tensor->capacity : 0;
    if (!is_row_major(tensor))
        return FAIL(error, RL_BAD_SHAPE, "%s \"%s\" must be row-major: rl_copy can make it so", role, name);
    if (room < bytes)
        return FAIL(error, RL_TOO_SMALL, "%s \"%s\" needs %zu bytes, and has %zu", role, name, bytes, room);
    if ((uintptr_t)tensor->data % rl_dtype_size(tensor->dtype))
        return FAIL(error, RL_MISALIGNED, "%s \"%s\" is not aligned to its elements", role, name);
    if (overlap(tensor->data, bytes, self, self->arena_size))
        return FAIL(error, RL_BAD_ARGUMENT, "%s \"%s\" overlaps the arena", role, name);
    return RL_OK;
}

static rl_status check_tensors(const instance_state *self, const rl_tensor *inputs, const rl_tensor *outputs,
                               rl_error *error) {
    const rl_description *model = &self->program->description;
    size_t written[model->output_count];
    for (size_t number = 0; number < model->input_count; number++)
        TRY(check_tensor(self, "input", model->inputs[number].name, &inputs[number],
                         bytes_of(&inputs[number]), error));
    for (size_t number = 0; number < model->output_count; number++) {
        const rl_tensor *output = &outputs[number];
        const char *name = model->outputs[number].name;
        rl_tensor largest;
        TRY(shape_output(self->program, self->sizes, number, &largest, error));
        if (output->dtype != largest.dtype)
            return FAIL(error, RL_BAD_DTYPE, "output \"%s\" must be %s, got %s", name,
                        rl_dtype_name(largest.dtype), rl_dtype_name(output->dtype));
        const size_t bytes = written[number] = bytes_of(&largest);
        TRY(check_tensor(self, "output", name, output, bytes, error));
        bool is_shared = overlap(output->data, bytes, self->weights, model->weights_size);
        for (size_t other = 0; other < model->input_count; other++)
            is_shared |= overlap(output->data, bytes, inputs[other].data, bytes_of(&inputs[other]));
        for (size_t other = 0; other < number; other++)
            is_shared |= overlap(output->data, bytes, outputs[other].data, written[other]);
        if (is_shared)
            return FAIL(error, RL_BAD_ARGUMENT,
                        "output \"%s\" overlaps the weights, an input or another output", name);
    }
    return RL_OK;
}

static rl_status run_acquired(instance_state *self, const rl_tensor *inputs, size_t input_count,
                              rl_tensor *outputs, size_t output_count, rl_error *error) {
    const program_tables *program = self->program;
    size_t needed;
    if (!inputs && program->description.input_count)
        return FAIL(error, RL_BAD_ARGUMENT, "the inputs are NULL");
    TRY(check_output_array(program, outputs, output_count, error));
    TRY(bind_sizes(program, inputs, input_count, self->threads, self->sizes, error));
    TRY(check_tensors(self, inputs, outputs, error));
    TRY(measure(program, self->sizes, self->threads, &needed, error));
    if (self->arena_size < needed)
        return FAIL(error, RL_TOO_SMALL, "these inputs need an arena of %zu bytes, and it has %zu", needed,
                    self->arena_size);
    fill_context(self, inputs, outputs);
    TRY(call_driver(self, error));
    for (size_t number = 0; number < output_count; number++) {
        rl_tensor actual;
        TRY(shape_output(program, self->sizes, number, &actual, error));
        TRY(rl_resize(&outputs[number], actual.rank, actual.shape));
    }
    return RL_OK;
}

static rl_status run_exclusively(const program_tables *program, instance_state *self, const rl_tensor *inputs,
                                 size_t input_count, rl_tensor *outputs, size_t output_count,
                                 rl_error *error) {
    TRY(acquire(program, self, error));
    const rl_status status = run_acquired(self, inputs, input_count, outputs, output_count, error);
    release(self);
    return status;
}
