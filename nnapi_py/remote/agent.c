/* Calls C functions, and reads and writes memory, for a program at the other end of its standard input and output.
 *
 * It knows nothing of NNAPI. wire.py describes the commands. It runs as two processes: a worker, which carries them
 * out, and its parent, which reports how the worker ended, and kills it if it hangs or the link closes.
 *
 * It includes no header of the C library, so that it builds for Android without the NDK. Its constants are Linux's,
 * and are the same on ARM and x86.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t Word;
struct timespec { long seconds, nanoseconds; };
struct pollfd { int fd; short events, happened; };

void *calloc(size_t, size_t), *realloc(void *, size_t), free(void *), _exit(int);
void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t), *mmap(void *, size_t, int, int, int, long);
int memcmp(const void *, const void *, size_t), munmap(void *, size_t);
size_t strlen(const char *);
void *dlopen(const char *, int), *dlsym(void *, const char *), *signal(int, void *);
char *dlerror(void);
int dladdr(const void *, void *), setenv(const char *, const char *, int), system(const char *);
int open(const char *, int, ...), close(int), dup2(int, int), fcntl(int, int, ...), ftruncate(int, long);
int mkdir(const char *, unsigned), unlink(const char *), poll(struct pollfd *, unsigned long, int);
long read(int, void *, size_t), write(int, const void *, size_t), syscall(long, ...);
int fork(void), getpid(void), setpgid(int, int), kill(int, int), waitpid(int, int *, int), prctl(int, ...);
int ioctl(int, unsigned long, ...), clock_gettime(int, struct timespec *), setrlimit(int, const unsigned long *);

enum { END, LIMIT, CALL, WRITE, STORE, READ, READ_TEXT, READ_CHANGES };
enum { PLAIN, MUST_SUCCEED, RELEASE, DRIVER, DEFERRED };
enum { DONE, FAILED, EMPTY_SLOT, ENDED, HUNG };
enum { RESULT_SLOT = 1, FIRST_FUNCTION = 3, SLOTS = 1 << 20, MAX_OPERANDS = 11, CHUNK = 256 };

typedef struct { uint8_t kind, mode; uint16_t operands; uint32_t into, label; } Command;
typedef struct __attribute__((packed)) { uint32_t slot; uint64_t offset; } Operand;
typedef struct { uint32_t outcome, label; int64_t code; uint64_t driver_ns, length; } Reply;
/* Integers and pointers go in `Word`s. A float goes in a register of its own, or in both where there is none. */
typedef uint64_t Function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, float);

/* What the worker shows its parent. `steps` is odd during a call. */
static volatile struct { uint32_t label, steps, limit_ms; } *progress;
static uint64_t slots[SLOTS];
static int input, output;
static Reply reply;
static char *answers;
static size_t answers_room;

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(1 /* CLOCK_MONOTONIC */, &time);
    return time.seconds * 1000000000ull + time.nanoseconds;
}

static bool write_all(int fd, const void *data, size_t size) {
    for (long done; size; data = (const char *)data + done, size -= done)
        if ((done = write(fd, data, size)) <= 0) return false;
    return true;
}

/* Takes the next bytes of the request. A null `to` drops them. */
static void receive(void *to, size_t size) {
    static char buffer[1 << 16];
    static long start, end;
    while (size) {
        if (start == end) {
            start = 0;
            if ((end = read(input, buffer, sizeof buffer)) <= 0) _exit(0);
        }
        size_t part = size < (size_t)(end - start) ? size : (size_t)(end - start);
        if (to) to = (char *)memcpy(to, buffer + start, part) + part;
        start += part, size -= part;
    }
}

/* The reply is sent only when the whole request has been read, so neither end can block the other. */
static void append(const void *data, size_t size) {
    if (reply.length + size > answers_room && !(answers = realloc(answers, answers_room = 2 * reply.length + size)))
        _exit(12 /* ENOMEM */);
    if (size) memcpy(answers + reply.length, data, size);
    reply.length += size;
}

static void answer(uint64_t offset, const char *data, uint64_t size) {
    append(&offset, sizeof offset), append(&size, sizeof size), append(data + offset, size);
}

/* Answers with the part of `data` that differs from `seen`, and brings `seen` up to date. */
static void answer_changes(const char *data, size_t size, char *seen) {
    size_t start = 0, end = size;
    while (end - start >= CHUNK && !memcmp(data + start, seen + start, CHUNK)) start += CHUNK;
    while (end - start >= CHUNK && !memcmp(data + end - CHUNK, seen + end - CHUNK, CHUNK)) end -= CHUNK;
    memcpy(seen + start, data + start, end - start);
    answer(start, seen, end - start);
}

static uint32_t crc32(const uint8_t *data, size_t size) {
    static uint32_t table[256];
    for (uint32_t byte = table[255] ? 256 : 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
    uint32_t crc = ~0u;
    while (size--) crc = table[(crc ^ *data++) & 255] ^ crc >> 8;
    return ~crc;
}

static void save_file(const char *path, const void *data, size_t size) {
    int fd = open(path, 01101 /* O_WRONLY | O_CREAT | O_TRUNC */, 0600);
    if (fd >= 0 && !write_all(fd, data, size)) unlink(path);
    close(fd);
}

/* Whether the file had `size` bytes with this checksum. */
static Word load_file(const char *path, uint8_t *data, size_t size, uint32_t checksum) {
    int fd = open(path, 0);
    size_t filled = 0;
    for (long done; filled < size && (done = read(fd, data + filled, size - filled)) > 0;) filled += done;
    close(fd);
    return filled == size && crc32(data, size) == checksum;
}

static Word count_descriptors(void) {
    Word count = 0;
    for (int fd = 0; fd < 4096; fd++) count += fcntl(fd, 1 /* F_GETFD */) >= 0;
    return count;
}

/* The bytes that malloc has handed out, in mappings of their own and in its arenas. */
typedef struct { size_t fields[10]; } Mallinfo;
static Word measure_heap(Mallinfo (*mallinfo)(void)) {
    Mallinfo info = mallinfo();
    return info.fields[4] + info.fields[7];
}

static void stop(uint32_t outcome, uint32_t label, int64_t code) {
    if (reply.outcome == DONE) reply.outcome = outcome, reply.label = label, reply.code = code;
}

static void call(Command command, const Word *v) {
    float last;
    memcpy(&last, &v[command.operands - 1], sizeof last);
    if (command.label) progress->label = command.label;
    progress->steps++;
    uint64_t start = now_ns();
    uint64_t result = ((Function *)v[0])(v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], last);
    if (command.mode >= DRIVER) reply.driver_ns += now_ns() - start;
    progress->steps++;

    slots[RESULT_SLOT] = result;
    if (command.mode >= DRIVER) {
        if ((int32_t)result) slots[command.into] = 0;
        if ((int32_t)result && command.mode == DEFERRED) stop(FAILED, command.label, (int32_t)result);
    } else if (command.mode == MUST_SUCCEED && (int32_t)result == -1) {
        stop(EMPTY_SLOT, 0, 0);
    } else if (command.into) {
        slots[command.into] = (Word)result;
    }
}

static void carry_out(Command command) {
    Operand operands[MAX_OPERANDS];
    Word v[MAX_OPERANDS] = {0};
    bool ready = true;
    receive(operands, command.operands * sizeof(Operand));
    for (int i = 0; i < command.operands; i++) {
        v[i] = slots[operands[i].slot] + operands[i].offset;
        ready &= !operands[i].slot || slots[operands[i].slot];
    }
    switch (command.kind) {
    case END:
        if (!write_all(output, &reply, sizeof reply) || !write_all(output, answers, reply.length)) _exit(0);
        reply = (Reply){0};
        break;
    case LIMIT: progress->limit_ms = v[0]; break;
    case CALL:
        if (command.mode >= DRIVER && !ready) stop(EMPTY_SLOT, command.label, 0);
        if (ready && (command.mode < DRIVER || reply.outcome == DONE)) call(command, v);
        if (command.mode == RELEASE) slots[command.into] = 0;
        break;
    case WRITE: receive(ready ? (void *)v[0] : NULL, v[1]); break;
    case STORE:
        if (ready) memcpy((void *)v[0], &v[1], sizeof(Word));
        break;
    default:
        if (reply.outcome != DONE) break;
        if (!ready) answer(0, "", 0);
        else if (command.kind == READ_CHANGES) answer_changes((char *)v[0], v[1], (char *)v[2]);
        else answer(0, (char *)v[0], command.kind == READ ? v[1] : strlen((char *)v[0]));
    }
}

static void work(void) {
    void *functions[] = {dlopen, dlsym, dlerror, dladdr, calloc, free, memcpy, memset, mmap, munmap, close,
                         open, ioctl, syscall, ftruncate, setenv, mkdir, system, save_file, load_file,
                         count_descriptors, measure_heap};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) slots[FIRST_FUNCTION + i] = (Word)functions[i];
    answers = calloc(answers_room = 1 << 23, 1); /* so that its growth is rarely taken for a driver's leak */
    prctl(1 /* PR_SET_PDEATHSIG */, 9);
    setrlimit(4 /* RLIMIT_CORE */, (unsigned long[]){0, 0});
    Reply hello = {DONE, getpid(), (Word)slots};
    write_all(output, &hello, sizeof hello);
    for (Command command;; carry_out(command)) receive(&command, sizeof command);
}

static void watch(int worker) {
    setpgid(worker, worker);
    signal(1 /* SIGHUP */, (void *)1), signal(13 /* SIGPIPE */, (void *)1);
    struct pollfd link = {input, 0x2000 /* POLLRDHUP */, 0};
    Reply last = {ENDED};
    uint64_t since = now_ns();
    int status = 9;
    for (uint32_t steps = 0; poll(&link, 1, 20) <= 0 && !waitpid(worker, &status, 1 /* WNOHANG */);) {
        if (steps != progress->steps) {
            steps = progress->steps, since = now_ns();
        } else if (steps & 1 && progress->limit_ms && now_ns() - since > progress->limit_ms * 1000000ull) {
            last.outcome = HUNG;
            break;
        }
    }
    kill(-worker, 9); /* with whatever the driver started */
    waitpid(worker, NULL, 0);
    last.label = progress->label, last.code = status & 127 ? -(status & 127) : status >> 8;
    write_all(output, &last, sizeof last);
}

int main(int count, char **arguments) {
    if (count > 1) unlink(arguments[1]); /* the agent's own file */
    /* Drivers print, so the link moves off descriptors 0 and 1. */
    input = fcntl(0, 1030 /* F_DUPFD_CLOEXEC */, 3), output = fcntl(1, 1030, 3);
    dup2(open("/dev/null", 0), 0), dup2(2, 1);
    progress = mmap(NULL, sizeof *progress, 3, 0x21 /* MAP_SHARED | MAP_ANONYMOUS */, -1, 0);
    int worker = progress == (void *)-1 ? -1 : fork();
    if (worker == 0) work();
    if (worker > 0) watch(worker);
    return worker < 0;
}
