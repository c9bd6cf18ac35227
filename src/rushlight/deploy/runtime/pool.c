/* The threads of one instance. The pool's code is generated, and this gives it threads, locks and a yield.
 *
 * With RL_NO_THREADS defined the caller works alone, and there is no need of pthreads.
 */

/* The pool's slots, and then a record for each thread. The first is the caller's. */
static size_t pool_slots(int threads) { return POOL_RECORDS + (size_t)threads * RECORD_SLOTS; }

static void clear_pool(int64_t *pool, int threads) {
    memset(pool, 0, pool_slots(threads) * sizeof *pool);
    pool[POOL_THREADS] = threads;
}

#ifdef RL_NO_THREADS

enum { MOST_THREADS = 1 };

static size_t pool_bytes(int threads) { return pool_slots(threads) * sizeof(int64_t); }

static void start_pool(const pool_code *code, int64_t *pool, int threads) {
    (void)code;
    clear_pool(pool, threads);
}

static void stop_pool(const pool_code *code, int64_t *pool, int threads) {
    (void)code, (void)pool, (void)threads;
}

#else

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

enum { MOST_THREADS = RL_MAX_THREADS };

/* These follow the pool's slots. */
typedef struct {
    pool_function *work;
    int64_t *record;
    pid_t process;
    bool is_started;
    pthread_t thread;
    sem_t lock;
} pool_thread;

static size_t pool_bytes(int threads) {
    return pool_slots(threads) * sizeof(int64_t) + (size_t)threads * sizeof(pool_thread);
}

static int acquire_lock(sem_t *lock, int64_t timeout, int is_interruptible) {
    (void)timeout, (void)is_interruptible; /* The pool always waits for ever, and through signals. */
    while (sem_wait(lock)) continue;
    return 1;
}

static void release_lock(sem_t *lock) { sem_post(lock); }

static void *work(void *argument) {
    const pool_thread *self = argument;
    self->work(self->record);
    return NULL;
}

static void start_pool(const pool_code *code, int64_t *pool, int threads) {
    pool_thread *all = (void *)(pool + pool_slots(threads));
    clear_pool(pool, threads);
    pool[POOL_ACQUIRE_LOCK] = (intptr_t)acquire_lock;
    pool[POOL_RELEASE_LOCK] = (intptr_t)release_lock;
    pool[POOL_YIELD] = (intptr_t)sched_yield;
    /* Workers inherit this mask, and so leave the program's signals to its own threads. */
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    for (int number = 0; number < threads; number++) {
        pool_thread *self = &all[number];
        *self = (pool_thread){.work = code->work, .record = pool + pool_slots(number), .process = getpid()};
        sem_init(&self->lock, 0, 0);
        self->record[THREAD_LOCK] = (intptr_t)&self->lock;
        self->record[THREAD_POOL] = (intptr_t)pool;
        self->record[THREAD_NUMBER] = number;
        /* If the system refuses a thread, or a fork loses it, the others claim its tasks. */
        self->is_started = number && !pthread_create(&self->thread, NULL, work, self);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void stop_pool(const pool_code *code, int64_t *pool, int threads) {
    pool_thread *all = (void *)(pool + pool_slots(threads));
    if (all->process != getpid()) return; /* Workers do not survive a fork. */
    code->stop_workers(pool);
    for (int number = 0; number < threads; number++)
        if (all[number].is_started) pthread_join(all[number].thread, NULL);
    /* Only now, since a worker may wake any other to the last. */
    for (int number = 0; number < threads; number++) sem_destroy(&all[number].lock);
}

#endif
